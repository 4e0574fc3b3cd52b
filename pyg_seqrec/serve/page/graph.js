// Draws an explanation: a row for each event, its edges as arcs and its attention as a bar.

const WIDTH = 520;
const ROW = 30;
const NODE_X = 96;
const BAR_X = 372;
const BAR_WIDTH = 100;
const LABEL_LENGTH = 30;

export const nameOf = ({ item, title }) => title || item;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function shortened(text) {
  const letters = [...text];
  return letters.length > LABEL_LENGTH ? `${letters.slice(0, LABEL_LENGTH - 1).join("")}…` : text;
}

// Steps of the golden angle keep any number of clusters apart.
const colour = (rank) => `oklch(0.62 0.15 ${255 + 137.5 * rank})`;

function arcs(edges, heights) {
  const pairs = new Set(edges.map(String));
  const opacity = Math.min(0.9, Math.max(0.08, (1.5 * heights.size) / edges.length));
  return edges.flatMap(([source, target]) => {
    const isMutual = pairs.has(String([target, source]));
    if (isMutual && source > target) return [];
    const [from, to] = [heights.get(source), heights.get(target)];
    const [x, span] = [NODE_X - 8, Math.abs(to - from)];
    const reach = x - (1.3 * x * span) / (span + 3 * ROW);
    const d = `M${x} ${from + 2} C${reach} ${from} ${reach} ${to} ${x} ${to - 2}`;
    const arrow = isMutual ? {} : { "marker-end": "url(#arrow)" };
    return shape("path", { class: "edge", d, opacity, ...arrow });
  });
}

function row(event, y, share, fill) {
  const percent = `${(100 * event.weight).toFixed(1)}%`;
  const cluster = event.cluster === null ? "" : `, cluster ${event.cluster}`;
  const label = shape("text", { x: NODE_X + 42, y }, shortened(nameOf(event)));
  return shape(
    "g",
    { class: "event", role: "listitem" },
    shape("title", {}, `${event.position}. ${nameOf(event)}: ${percent}${cluster}`),
    shape("circle", { cx: NODE_X, cy: y, r: 4 + 4 * Math.sqrt(share), fill }),
    shape("text", { class: "number", x: NODE_X + 34, y }, event.position),
    shape("svg", { width: BAR_X - 6 }, label), // clips a label of wide letters
    shape("rect", { x: BAR_X, y: y - 6, width: BAR_WIDTH * share, height: 12, rx: 3, fill }),
    shape("text", { class: "number", x: WIDTH, y }, percent),
  );
}

export function drawGraph({ events, edges }) {
  const heights = new Map(events.map((event, n) => [event.position, (n + 0.5) * ROW]));
  const clusters = [...new Set(events.map((event) => event.cluster))];
  const heaviest = Math.max(...events.map((event) => event.weight));
  const rows = events.map((event) => {
    const fill = colour(clusters.indexOf(event.cluster));
    return row(event, heights.get(event.position), event.weight / heaviest, fill);
  });
  const arrow = shape(
    "marker",
    { id: "arrow", markerWidth: 5, markerHeight: 5, refX: 4.5, refY: 2.5, orient: "auto" },
    shape("path", { d: "M0 0 L5 2.5 L0 5 z" }),
  );
  const viewBox = `0 0 ${WIDTH} ${events.length * ROW}`;
  const graph = shape("g", { "aria-hidden": true }, arrow);
  for (const arc of arcs(edges, heights)) graph.append(arc);
  return shape("svg", { viewBox, role: "list", "aria-label": "Events" }, graph, ...rows);
}
