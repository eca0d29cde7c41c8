"use strict";

// Laying out and painting. Points and sizes are [x, y] pairs, so that one piece of code serves both directions.
const data = JSON.parse(document.getElementById("data").textContent);
const NEAR = 0.05;
const PORTS = 16.5; // What is this near to a box's centre line belongs to one of its ports, and moves with it.
const pair = (make) => [make(0), make(1)];
const moved = ([x, y]) => ({ transform: `translate(${x} ${y})` });

// Opening a box pulls the level apart along the two lines through the box's centre. That keeps everything in order,
// so no box comes to overlap another and the wires stay straight.
function arrange(level) {
  const sideways = level.across ? 1 : 0;
  const near = level.lanes ? PORTS : NEAR;
  const seams = [new Map(), new Map()];
  const boxes = level.boxes.map((box) => {
    const centre = pair((axis) => box.corner[axis] + box.size[axis] / 2);
    if (!box.open) return { box, centre, size: box.size, anchor: pair((axis) => box.size[axis] / 2) };
    const inner = arrange(box.inside);
    const { framed } = box.inside;
    const sides = framed && level.across ? 0 : 2 * data.padding;
    const width = Math.max(inner.size[0] + sides, box.title[1], box.size[0]);
    const header = data.header + (framed ? 0 : data.padding / 2);
    const height = header + inner.size[1] + (framed && !level.across ? 0 : data.padding);
    const size = [width, framed ? height : Math.max(height, box.size[1])];
    const origin = [(width - inner.size[0]) / 2, header];
    const anchor = pair((axis) => (framed && axis === sideways ? origin[axis] + inner.axis : size[axis] / 2));
    for (const axis of [0, 1]) {
      const at = [...seams[axis].keys()].find((other) => Math.abs(other - centre[axis]) < NEAR) ?? centre[axis];
      const [before, after] = seams[axis].get(at) ?? [0, 0];
      const half = box.size[axis] / 2;
      seams[axis].set(at, [Math.max(before, anchor[axis] - half), Math.max(after, size[axis] - anchor[axis] - half)]);
    }
    return { box, centre, size, anchor, inner, origin };
  });
  const stretch = (axis, value, slack = near) => {
    let shift = 0;
    for (const [at, [before, after]] of seams[axis]) {
      if (value > at - slack) shift += value > at + slack ? before + after : before;
    }
    return value + shift;
  };
  for (const placed of boxes) {
    const { box } = placed;
    placed.corner = pair((axis) => stretch(axis, placed.centre[axis]) - placed.anchor[axis]);
    if (!box.tall) continue;
    // It must still reach all its lanes.
    const top = Math.min(placed.corner[1], stretch(1, box.corner[1] + PORTS) - PORTS);
    const bottom = Math.max(placed.corner[1] + placed.size[1], stretch(1, box.corner[1] + box.size[1] - PORTS) + PORTS);
    [placed.corner[1], placed.size] = [top, [placed.size[0], bottom - top]];
  }
  const size = pair((axis) => stretch(axis, level.size[axis], NEAR));
  return { level, boxes, stretch, size, sideways, axis: stretch(sideways, level.axis) };
}

function add(parent, name, attributes = {}, markup = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  if (markup) element.innerHTML = markup;
  return parent.appendChild(element);
}

// Where a point on a box's border goes: it stays on that border.
function follow(layout, index, point) {
  const { box, corner, size } = layout.boxes[index];
  return pair((axis) => {
    const offset = point[axis] - box.corner[axis];
    if (box.form === "port") return layout.stretch(axis, point[axis]);
    if (Math.abs(offset) < NEAR) return corner[axis];
    return Math.abs(offset - box.size[axis]) < NEAR ? corner[axis] + size[axis] : layout.stretch(axis, point[axis]);
  });
}

function towards(start, end, distance) {
  const share = Math.min(0.5, distance / (Math.hypot(end[0] - start[0], end[1] - start[1]) || 1));
  return pair((axis) => start[axis] + (end[axis] - start[axis]) * share);
}

function paintWire(parent, layout, [source, target, style, isQuiet, route]) {
  const { sideways } = layout;
  const points = route.map((point) => pair((axis) => layout.stretch(axis, point[axis])));
  const last = points.length - 1;
  [points[0], points[last]] = [follow(layout, source, route[0]), follow(layout, target, route[last])];
  const end = layout.boxes[target];
  const offset = points[last][sideways] - end.corner[sideways];
  if (end.box.form !== "port" && (offset < -NEAR || offset > end.size[sideways] + NEAR)) {
    // The branches have moved apart, beyond the ends of their join, so this one turns in from the side.
    points[last][1 - sideways] += end.size[1 - sideways] / 2;
    const side = end.corner[sideways] + (offset > 0 ? end.size[sideways] : 0);
    points.push(pair((axis) => (axis === sideways ? side : points[last][axis])));
  }
  const corners = points.slice(1, -1).map((corner, index) => {
    return `L${towards(corner, points[index], 5)}Q${corner} ${towards(corner, points[index + 2], 5)}`;
  });
  const arc = `L${points[1]}C${points.slice(2).join(" ")}`;
  const steps = style === "arc" ? arc : `${corners.join("")}L${points.at(-1)}`;
  const classes = isQuiet ? `${style} quiet` : style;
  add(parent, "path", { class: `wire ${classes}`, d: `M${points[0]}${steps}` });
  if (style === "shared" || (end.box.form === "port" && layout.level.framed)) return;
  const [[fromX, fromY], [x, y]] = points.slice(-2);
  const angle = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
  const transform = `translate(${x} ${y}) rotate(${angle})`;
  add(parent, "path", { class: `tip ${classes}`, d: "M0 0L-6 2.6V-2.6", transform });
}

function paintBox(parent, { box, corner, size, inner, origin, anchor }, activate) {
  const group = add(parent, "g", moved(corner));
  const button = { role: "button", tabindex: 0, "data-path": data.facts[box.fact].path };
  if (box.inside) button["aria-expanded"] = Boolean(inner);
  if (inner) {
    add(group, "rect", { class: "frame", width: size[0], height: size[1], rx: 6 });
    if (box.inside.framed && box.inside.across) {
      add(group, "path", { class: "wire", d: `M0 ${anchor[1]}h${origin[0]}m${inner.size[0]} 0H${size[0]}` });
    }
    // The title comes first, so that Tab goes on from it to what it holds.
    const handle = `<rect class="handle" width="${size[0]}" height="${data.header}" rx="6"/>`;
    box.element = add(group, "g", button, handle + box.title[0]);
    paint(add(group, "g", moved(origin)), inner, activate);
  } else {
    box.element = add(group, "g", button, box.markup);
    const growth = size[1] - box.size[1];
    for (const part of growth ? box.element.children : []) {
      if (part.height?.baseVal.value > box.size[1] / 2) part.height.baseVal.value += growth;
      else part.setAttribute("transform", `translate(0 ${growth / 2}) ${part.getAttribute("transform") ?? ""}`);
    }
  }
  box.element.addEventListener("click", (event) => activate(box, event));
  box.element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    activate(box, event);
  });
}

function paintBackdrop(parent, layout, { points, fill, markup }) {
  const places = points.map((point) => pair((axis) => layout.stretch(axis, point[axis], NEAR)));
  const [[x, y], [right, bottom] = []] = places;
  if (markup) add(parent, "g", moved([x, y]), markup);
  else if (fill) add(parent, "rect", { x, y, width: right - x, height: bottom - y, rx: 5, fill });
  else add(parent, "path", { class: "wire", d: `M${places.join("L")}` });
}

function paint(parent, layout, activate) {
  for (const shape of layout.level.backdrop) paintBackdrop(parent, layout, shape);
  for (const wire of layout.level.wires) paintWire(parent, layout, wire);
  for (const placed of layout.boxes) if (placed.box.form !== "port") paintBox(parent, placed, activate);
  for (const [index, at, markup] of layout.level.labels) {
    // A label stays by the port that its wire leaves.
    const starts = layout.level.wires.filter((wire) => wire[0] === index).map((wire) => wire[4][0]);
    const distance = ([x, y]) => Math.hypot(x - at[0], y - at[1]);
    const [exit] = starts.sort((first, second) => distance(first) - distance(second));
    const now = follow(layout, index, exit);
    add(parent, "g", moved(pair((axis) => now[axis] - exit[axis])), markup);
  }
}
