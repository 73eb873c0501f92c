// Changes to every job that matches a filter: counted first, then confirmed, then reported as they go.

import { stream } from "../api.js";
import { count, plural } from "../format.js";
import { ask } from "../ui/dialog.js";
import { toast } from "../ui/toast.js";

async function change(path, params, onProgress = () => {}) {
  let last;
  await stream("POST", path, params, (progress) => onProgress((last = progress)));
  if (!last?.done) throw new Error("The connection ended before the change did. Look at what is left, and try again.");
  return last;
}

export async function changeMatching({ path, params, noun, verb, done, text, fields, danger }) {
  let matched;
  try {
    matched = Number((await change(path, { ...params, dryRun: true })).matched);
  } catch (error) {
    return toast(error.message, "bad");
  }
  if (!matched) return toast(`No ${noun} matches.`, "bad");
  async function run(values, report) {
    const show = (progress) => report(`${done} ${count(progress.changed)} of ${count(matched)}…`);
    const last = await change(path, { ...params, ...values, limit: matched }, show);
    const said = `${done} ${plural(last.changed, noun)}.`;
    if (Number(last.refused)) throw new Error(`${said} ${count(last.refused)} refused: ${last.firstRefusal}`);
    return said;
  }
  ask({ title: `${verb} ${plural(matched, noun)}`, text, fields, verb, danger, run });
}
