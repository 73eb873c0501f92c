// Requests to the server. Paths are relative, so the dashboard also works under a proxy's prefix.

export class ApiError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/** Fires `expired` when the server no longer accepts the login. */
export const connection = new EventTarget();

export const isGiven = (value) => value !== undefined && value !== null && value !== "";

export function queryString(params) {
  const pairs = Object.entries(params).flatMap(([key, value]) =>
    [value]
      .flat()
      .filter(isGiven)
      .map((v) => [key, v]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

async function request(method, path, params = {}, { signal, accept = "application/json" } = {}) {
  const inQuery = method === "GET" || method === "DELETE";
  const headers = { "X-Flexiq-Dashboard": "1", Accept: accept };
  if (!inQuery) headers["Content-Type"] = "application/json";
  const body = inQuery
    ? undefined
    : JSON.stringify(Object.fromEntries(Object.entries(params).filter(([, v]) => isGiven(v))));
  let response;
  try {
    response = await fetch(path + (inQuery ? queryString(params) : ""), { method, headers, body, signal });
  } catch (error) {
    throw signal?.aborted ? error : new ApiError("The server cannot be reached.");
  }
  if (response.ok) return response;
  if (response.status === 401 && path !== "session") connection.dispatchEvent(new Event("expired"));
  const said = await response.json().catch(() => ({}));
  throw new ApiError(said.error?.message ?? `The server answered ${response.status}.`, response.status);
}

// A 64-bit id among a job's arguments must not be shown rounded.
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;

export const parseJson = (text) => JSON.parse(text, keepDigits);

const caller = (method) => async (path, params, signal) => {
  const text = await (await request(method, path, params, { signal })).text();
  return text ? parseJson(text) : {};
};

export const [get, post, put, del] = ["GET", "POST", "PUT", "DELETE"].map(caller);

const BETWEEN_RESTS = 2000;

/** Hands `onDocument` each document of a stream of server-sent events, until the stream ends. */
export async function stream(method, path, params, onDocument, signal) {
  const response = await request(method, path, params, { signal, accept: "text/event-stream" });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let handled = 0;
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (!line.startsWith("data:")) continue;
      const said = JSON.parse(line.slice(5));
      if (said.error?.message) throw new ApiError(said.error.message);
      onDocument(said);
      // What is already buffered arrives without a turn of the event loop, which would starve input.
      if (++handled % BETWEEN_RESTS === 0 && !document.hidden) await new Promise((resolve) => setTimeout(resolve));
    }
  }
}
