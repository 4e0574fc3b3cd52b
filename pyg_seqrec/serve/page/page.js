// Keeps the session and fills the panels. Ids and titles only ever become text nodes.

import { drawGraph, nameOf } from "./graph.js";

const byId = (id) => document.getElementById(id);
const session = [];
const sessionIds = () => session.map(({ item }) => item);
let health;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const span = (className, text) => element("span", { className }, text);
const button = (properties, ...children) =>
  element("button", { type: "button", ...properties }, ...children);

// Each endpoint fills one panel, so a new request makes the one before it pointless.
const running = new Map();

async function ask(path, { body, query } = {}) {
  running.get(path)?.abort();
  running.set(path, new AbortController());
  const { signal } = running.get(path);
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const url = query ? `${path}?${new URLSearchParams(query)}` : path;
  const response = await fetch(url, { signal, ...post });
  const answer = await response.json().catch(() => ({}));
  signal.throwIfAborted();
  if (!response.ok) throw new Error(answer.detail ?? response.statusText);
  byId("error").textContent = "";
  return answer;
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  if (event.reason.name === "AbortError") return;
  byId("error").textContent = `The request failed: ${event.reason.message}`;
});

// Replaces a list's rows, and keeps the keyboard's focus at the same place in it.
function fill(list, rows) {
  const buttons = () => [...list.querySelectorAll("button")];
  const place = buttons().indexOf(document.activeElement);
  list.replaceChildren(...rows.map((cells) => element("li", {}, ...cells)));
  if (place >= 0) (buttons()[place] ?? buttons().at(-1) ?? byId("query")).focus();
}

function choice(entry, onclick, ...more) {
  const id = entry.title ? [span("name id quiet", entry.item)] : [];
  const properties = { className: "choice", title: nameOf(entry), onclick };
  return button(properties, span("name", nameOf(entry)), ...id, ...more);
}

function changeSession(start, removed, ...added) {
  session.splice(start, removed, ...added);
  const chips = session.map((entry, n) => {
    const onclick = () => changeSession(n, 1);
    const ariaLabel = `Remove ${nameOf(entry)}`;
    return [button({ ariaLabel, title: ariaLabel, onclick }, span("name", nameOf(entry)))];
  });
  fill(byId("session"), chips);
  byId("session-note").textContent = session.length ? "" : "Empty. Click items to add them.";
  recommend();
}

const add = (entry) => changeSession(session.length, 0, entry);

async function search() {
  const q = byId("query").value.trim();
  const { items } = await ask("items", { query: { q, limit: 15 } });
  const rows = items.map((entry) => [choice(entry, () => add(entry))]);
  fill(byId("matches"), rows);
  byId("search-note").textContent = items.length ? "Most popular first." : "No item matches.";
  return items;
}

async function recommend() {
  running.get("explain")?.abort();
  const { items, is_fallback } = await ask("recommend", { body: { items: sessionIds() } });
  const canExplain = health.can_explain && !is_fallback;
  const rows = items.map((entry, n) => {
    const score = span("score quiet", entry.score.toPrecision(3));
    if (!canExplain) return [choice(entry, () => add(entry), score)];
    const ariaLabel = `Add ${nameOf(entry)}`;
    const adder = button({ className: "action", ariaLabel, onclick: () => add(entry) }, "Add");
    return [choice(entry, () => explain(entry, n), score), adder];
  });
  fill(byId("next"), rows);

  let note = canExplain ? "Click one to see why." : "Click one to add it.";
  if (is_fallback) note = "These are the popular items until the session has one.";
  byId("next-note").textContent = items.length ? note : "No item is left to recommend.";
  if (canExplain && items.length) return explain(items[0], 0);
  const reason = health.can_explain
    ? "The graph behind a recommendation shows here."
    : `This ${health.model} model has no graph or attention to show.`;
  showWhy("Why", reason);
}

async function explain(entry, place) {
  const explanation = await ask("explain", { body: { items: sessionIds(), target: entry.item } });
  for (const [n, row] of byId("next").querySelectorAll(".choice").entries()) {
    row.ariaPressed = n === place;
  }
  const { events } = explanation;
  const notes = ["Arcs are the model's graph. Bars are each event's share of its attention."];
  if (events[0].cluster !== null) notes.push("Colours are interest clusters.");
  if (events.length < session.length) notes.push(`It reads the last ${events.length} events.`);
  showWhy(`Why ${nameOf(entry)}`, notes.join(" "), drawGraph(explanation));
}

function showWhy(heading, note, ...graph) {
  byId("why-heading").textContent = heading;
  byId("why-note").textContent = note;
  byId("graph").replaceChildren(...graph);
}

function moveWithArrows(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [...event.currentTarget.querySelectorAll("input, .choice")];
  const current = event.target.closest("li")?.firstChild ?? event.target;
  stops[stops.indexOf(current) + step]?.focus();
}

async function addFirstMatch(event) {
  if (event.key !== "Enter" || event.isComposing) return;
  const [first] = await search();
  if (!first) return;
  add(first);
  byId("query").select();
}

async function start() {
  health = await ask("health");
  byId("model").textContent = `${health.model}, ${health.num_items.toLocaleString("en")} items`;
  byId("query").oninput = search;
  byId("query").onkeydown = addFirstMatch;
  byId("clear").onclick = () => changeSession(0, session.length);
  for (const list of ["matches", "next"]) byId(list).parentElement.onkeydown = moveWithArrows;
  changeSession(0, 0);
  await search();
}

start();
