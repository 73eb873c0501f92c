// A drawing of a run: its steps, their state, and which transitions it took.

import { h, svg } from "../dom.js";
import { word } from "../format.js";
import { LABEL_HEIGHT, layOut } from "../ui/layout.js";
import { toneOf } from "../ui/parts.js";

const MOST_STEPS = 100;
const MARGIN = 6;
const ARROW = 8;
const LOOP = 9;

const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const describe = ({ kind, target }) =>
  kind === "signal" ? `waits for ${target}` : `${kind === "action" ? "runs" : "workflow"} ${target}`;

function stepNode(step, visit) {
  const state = word(visit.state);
  const tries = visit.attempts > 1 ? `, attempt ${visit.attempts}` : "";
  const lines = [
    ["name", shorten(step.name, 24)],
    ["about", shorten(describe(step), 30)],
  ];
  if (state !== "pending") lines.push(["state", state.replace("_", " ") + tries]);
  // The size does not depend on the state, so the drawing stays still as the run moves.
  const width = Math.max(140, lines[0][1].length * 8 + 28, lines[1][1].length * 6.2 + 28);
  return {
    name: step.name,
    title: `${step.name} ${describe(step)}`,
    lines,
    tone: state !== "pending" && toneOf(state),
    width,
    height: 64,
    radius: 10,
  };
}

function endNode(name, status, reached) {
  const text = shorten(name.replace(/^flo\./, ""), 24);
  return {
    name,
    title: name,
    lines: [["name", text]],
    tone: reached && toneOf(word(status)),
    width: text.length * 8 + 28,
    height: 28,
    radius: 14,
  };
}

/** Each way to a terminal has a node of its own, which saves lines across the whole drawing. */
function graphOf({ definition, steps: visits, history }) {
  const steps = new Map(
    definition.steps.map((step) => [
      step.name,
      stepNode(
        step,
        visits.find((visit) => visit.name === step.name),
      ),
    ]),
  );
  const nodes = [...new Set([steps.get(definition.start), ...steps.values()])];
  const edges = [];
  for (const step of definition.steps) {
    const ended = history.filter(
      (event) => event.step === step.name && word(event.type) === "step_ended" && event.next,
    );
    const latest = visits.filter((visit) => visit.name === step.name && visit.next);
    const taken = [
      ...ended.map((event) => [event.detail, event.next]),
      ...latest.map((visit) => [visit.outcome, visit.next]),
    ];
    // A transition that the definition leaves to the default is drawn only once it is taken.
    const ways = [...Object.entries(step.transitions), ...taken];
    for (const [target, alike] of Map.groupBy(ways, ([, to]) => to)) {
      const used = taken.some(([, to]) => to === target);
      const to = steps.get(target) ?? endNode(target, definition.terminals[target], used);
      if (!steps.has(target)) nodes.push(to);
      const label = shorten([...new Set(alike.map(([outcome]) => outcome))].join(", "), 30);
      edges.push({ from: steps.get(step.name), to, label, labelWidth: label.length * 6.2 + 8, used });
    }
  }
  return { nodes, edges };
}

/** Where an edge meets a node: on the side that faces `toward`, and leaning its way. `side` is 1 for the bottom. */
function port(node, toward, shift = 0) {
  const reach = node.width / 2 - node.radius - 12;
  const side = Math.sign(toward.y - node.y);
  const lean = Math.max(-reach, Math.min(reach, (toward.x - node.x) / 2));
  return { x: node.x + lean + shift, y: node.y + (side * node.height) / 2, side };
}

/** Straight through each layer, and curved between them. */
function through(start, middle, end) {
  const stops = middle.flatMap(({ x, y, height }) => {
    const half = (start.side * (height - LABEL_HEIGHT)) / 2;
    return [
      { x, y: y - half },
      { x, y: y + half },
    ];
  });
  const curves = [...stops, end].map((to, index) => {
    const from = stops[index - 1] ?? start;
    const halfway = (from.y + to.y) / 2;
    return `C${from.x} ${halfway} ${to.x} ${halfway} ${to.x} ${to.y}`;
  });
  return curves.join("");
}

const around = ({ x, y }, end) => `Q${x - 2 * LOOP} ${y} ${x} ${y}Q${x + 2 * LOOP} ${y} ${end.x} ${end.y}`;

function drawEdge({ from, to, points, label, used }) {
  const middle = points.slice(1, -1);
  const shift = from === to ? LOOP : 0;
  const [start, tip] = [port(from, middle[0], -shift), port(to, middle.at(-1), shift)];
  const end = { x: tip.x, y: tip.y + tip.side * ARROW };
  const way = from === to ? around(middle[0], end) : through(start, middle, end);
  return svg(
    "g.edge",
    { class: used && "taken" },
    svg("path", { d: `M${start.x} ${start.y}${way}` }),
    svg("path.head", { d: `M${tip.x} ${tip.y + tip.side * 2}L${end.x - 3} ${end.y}h6z` }),
    svg("text", { x: middle[0].x, y: middle[0].y + 4 }, label),
  );
}

const drawNode = ({ name, title, lines, tone, x, y, width, height, radius }) =>
  svg(
    "g.node",
    { class: tone || "unreached", "data-step": name },
    svg("title", title),
    svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: radius }),
    lines.map(([kind, text], index) =>
      svg("text", { class: kind, x, y: y + 4.5 + 16 * (index - (lines.length - 1) / 2) }, text),
    ),
  );

export function runGraph(run) {
  if (run.steps.length > MOST_STEPS)
    return h("p.note", `A workflow of more than ${MOST_STEPS} steps is listed, but not drawn.`);
  const { nodes, edges } = graphOf(run);
  const bounds = layOut(nodes, edges);
  const [width, height] = [bounds.width + 2 * MARGIN, bounds.height + 2 * MARGIN];
  const about = { role: "img", "aria-label": "The workflow's steps and transitions. The list of steps says the same." };
  return h(
    "div.graph",
    { tabindex: 0 },
    svg(
      "svg",
      { ...about, width, height, viewBox: `${bounds.left - MARGIN} ${-MARGIN} ${width} ${height}` },
      edges.toSorted((a, b) => a.used - b.used).map(drawEdge),
      nodes.map(drawNode),
    ),
  );
}
