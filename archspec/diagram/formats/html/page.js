// Opening, selecting and searching, and keeping that in the address.
const MOST_RESULTS = 60;
const byId = (id) => document.getElementById(id);
const html = (name, textContent) => Object.assign(document.createElement(name), { textContent });
const [diagram, view] = [byId("diagram"), byId("view")];
const introduction = [...byId("details").children];

const [FULL_ZOOM, LEAST_FIT, MARGINS] = [4 / 3, 0.8, 48];
let zoom = Math.min(FULL_ZOOM * data.scale, Math.max(LEAST_FIT, (view.clientWidth - MARGINS) / data.top.size[0]));
let selected = null; // One of data.facts.

function* allBoxes(level = data.top) {
  for (const box of level.boxes) {
    yield box;
    if (box.inside) yield* allBoxes(box.inside);
  }
}

const openable = [...allBoxes()].filter((box) => box.inside);
const keyOf = (box) => data.facts[box.fact].key;
const holds = ([start, stop], [first, last]) => start <= first && last <= stop;

// The boxes that show a layer or block, each with the boxes round it.
function* boxesOf(fact, level = data.top, outer = []) {
  const [start, stop] = fact.nodes;
  for (const box of level.boxes) {
    const isEnd = box.form === "port" || (box.form === "terminal" && fact.lines.length > 0);
    if (isEnd || box.nodes[1] <= start || stop <= box.nodes[0]) continue;
    const isInner = box.inside?.boxes.some((inner) => inner.inside && data.facts[inner.fact] === fact);
    if (box.inside && (isInner || !holds(fact.nodes, box.nodes))) yield* boxesOf(fact, box.inside, [...outer, box]);
    else yield [box, outer];
  }
}

function redraw() {
  const layout = arrange(data.top);
  diagram.replaceChildren();
  diagram.setAttribute("viewBox", `0 0 ${layout.size.join(" ")}`);
  diagram.setAttribute("width", layout.size[0] * zoom);
  diagram.setAttribute("height", layout.size[1] * zoom);
  paint(diagram, layout, activate);
  markSelected();
}

function markSelected() {
  for (const element of diagram.querySelectorAll(".selected")) element.classList.remove("selected");
  for (const [box] of selected ? boxesOf(selected) : []) {
    const chip = holds(selected.nodes, box.nodes) ? null : box.element?.querySelector(`[data-node="${selected.nodes[0]}"]`);
    (chip ?? box.element)?.classList.add("selected");
  }
}

// A box that opens or closes stays under the pointer.
function activate(box, event) {
  const chip = event.target.closest("[data-node]")?.dataset.node;
  if (box.inside) {
    const before = box.element.getBoundingClientRect();
    box.open = !box.open;
    redraw();
    const after = box.element.getBoundingClientRect();
    const [left, right] = [after.left - before.left, after.right - before.right];
    view.scrollBy(data.top.across ? left : (left + right) / 2, after.top - before.top);
  }
  select(data.facts[chip && !box.inside ? data.layers[chip] : box.fact]);
  box.element.focus({ preventScroll: true });
}

// A long path breaks after a dot.
function showPath(name, path) {
  const element = html(name, "");
  element.append(...path.split(/(?<=\.)/).flatMap((part) => [part, html("wbr", "")]));
  return element;
}

function links(facts, describe) {
  const buttons = facts.slice(0, MOST_RESULTS).map((fact) => {
    const button = Object.assign(showPath("button", fact.path), { className: "link", onclick: () => reveal(fact) });
    button.append(" ", html("small", describe(fact)));
    return button;
  });
  return facts.length > MOST_RESULTS ? [...buttons, html("p", `${facts.length - MOST_RESULTS} more`)] : buttons;
}

const changeOf = (fact) => (fact.rows[0][0] === "Change" ? fact.rows[0][1] : "");
const changes = Object.values(data.layers).map((index) => data.facts[index]).filter(changeOf);

function changesIn(fact) {
  const inner = changes.filter((change) => !fact || (change !== fact && holds(fact.nodes, change.nodes)));
  return inner.length ? [html("h3", "Changes"), ...links(inner, changeOf)] : [];
}

function select(fact) {
  selected = fact;
  let parts = introduction;
  if (fact) {
    const list = html("dl", "");
    for (const [name, value] of fact.rows) list.append(html("dt", name), html("dd", value));
    const source = fact.lines.flatMap(([place, text], index) => {
      return [html("p", index ? `called from ${place}` : place), html("pre", text)];
    });
    parts = [showPath("h2", fact.path), list, ...source];
  }
  byId("details").replaceChildren(...parts, ...changesIn(fact));
  byId("results").replaceChildren(); // In a narrow window they would hide the details.
  byId("details").parentElement.scrollTop = 0;
  markSelected();
  remember();
}

function reveal(fact) {
  const found = [...boxesOf(fact)];
  for (const box of found.flatMap(([, outer]) => outer)) box.open = true;
  redraw();
  select(fact);
  found[0][0].element.scrollIntoView({ block: "center", inline: "center" });
  found[0][0].element.focus({ preventScroll: true });
}

const plain = (text) => text.toLowerCase().replaceAll("×", "x");
const tokens = (text) => plain(text).split(/[\s.,;[\]]+|(?<=[a-z]{2})(?=\d)/).filter(Boolean);
const isNumber = (token) => /^\d+$/.test(token);

// A number belongs to the word before it, so `stage 1 block 0` is not in stage 0, block 1. Lower is better.
function misfit(fact, query) {
  const { Op = "", Output } = Object.fromEntries(fact.rows);
  const [path, words] = [tokens(fact.path), tokens(`${fact.words} ${Op}`)];
  if (path.join() === query.join()) return fact.key === fact.path ? 0 : 1;
  let cost = tokens(fact.words).join() === query.join() && query.some(isNumber) ? 2 : 3;
  for (let start = 0, stop; start < query.length; start = stop) {
    for (stop = start + 1; isNumber(query[stop] ?? ""); ) stop++;
    const [word, ...numbers] = query.slice(start, stop);
    const fits = (token, isWhole) => (isWhole || isNumber(word) ? token === word : token.includes(word));
    const inWords = (isWhole) => words.some((token) => fits(token, isWhole)) && numbers.every((it) => words.includes(it));
    const inPath = (isWhole) =>
      path.some((token, at) => fits(token, isWhole) && numbers.every((it, offset) => path[at + 1 + offset] === it));
    const ways = [numbers.length && inPath(true), inWords(true), inPath(true), inWords(false), inPath(false)];
    ways.push(!numbers.length && tokens(Output ?? "").includes(word));
    if (!ways.includes(true)) return Infinity;
    cost += ways.indexOf(true);
  }
  return cost;
}

function search() {
  const query = tokens(byId("search").value);
  const size = (fact) => fact.nodes[1] - fact.nodes[0];
  const matches = data.facts
    .map((fact) => [query.length ? misfit(fact, query) : Infinity, fact])
    .filter(([cost]) => cost < Infinity)
    .sort(([cost, a], [other, b]) => cost - other || a.nodes[0] - b.nodes[0] || size(b) - size(a))
    .map(([, fact]) => fact);
  const none = query.length && !matches.length ? [html("p", "Nothing matches.")] : [];
  byId("results").replaceChildren(...links(matches, (fact) => fact.words), ...none);
}

// The address names the boxes that are not as the page starts, and what is selected.
const startsOpen = (box) => box.form === "frame";

function remember() {
  const isAll = openable.some((box) => !startsOpen(box)) && openable.every((box) => box.open);
  const keys = (isOpen) => openable.filter((box) => box.open === isOpen && startsOpen(box) !== isOpen).map(keyOf);
  const state = { open: isAll ? "*" : keys(true).join(), closed: keys(false).join(), select: selected?.key };
  const address = new URLSearchParams(Object.entries(state).filter(([, value]) => value));
  const place = { zoom, left: view.scrollLeft, top: view.scrollTop };
  history.replaceState(place, "", `#${address}`.replaceAll("%2C", ","));
}

function restore() {
  const [address, place] = [new URLSearchParams(location.hash.slice(1)), history.state];
  const [open, closed] = ["open", "closed"].map((name) => new Set(address.get(name)?.split(",")));
  for (const box of openable) {
    box.open = open.has("*") || open.has(keyOf(box)) || (startsOpen(box) && !closed.has(keyOf(box)));
  }
  const fact = data.facts.find((each) => each.key === address.get("select")) ?? null;
  zoom = place?.zoom ?? zoom;
  redraw();
  if (fact && !place) return reveal(fact);
  view.scrollTo(place?.left ?? 0, place?.top ?? 0);
  select(fact);
}

function openAll(isOpen) {
  for (const box of openable) box.open = isOpen;
  redraw();
  remember();
}

function zoomBy(factor) {
  const middle = [view.scrollLeft + view.clientWidth / 2, view.scrollTop + view.clientHeight / 2];
  zoom *= factor;
  redraw();
  view.scrollBy(middle[0] * (factor - 1), middle[1] * (factor - 1));
  remember();
}

for (const event of ["input", "focus"]) byId("search").addEventListener(event, search);
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  byId("results").querySelector("button")?.click();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").select();
});
byId("open-all").addEventListener("click", () => openAll(true));
byId("close-all").addEventListener("click", () => openAll(false));
byId("zoom-in").addEventListener("click", () => zoomBy(1.25));
byId("zoom-out").addEventListener("click", () => zoomBy(0.8));
view.addEventListener("scrollend", remember);
window.addEventListener("hashchange", restore);
restore();
