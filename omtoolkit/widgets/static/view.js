// The graph and the table. Names only ever reach the page through textContent.

const SVG = "http://www.w3.org/2000/svg";
const ROW = 32, BOX = 22, WIDTH = 250, LANE = 14, MARGIN = 8;

function add(parent, tag, attributes = {}, text = null) {
  const inSvg = tag === "svg" || parent.namespaceURI === SVG;
  const node = inSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  if (text !== null) node.textContent = text;
  return parent.appendChild(node);
}

function send(model, name, value) {
  model.set(name, value);
  model.save_changes();
}

function selectable(model, node, key) {
  node.dataset.key = key;
  node.setAttribute("tabindex", 0);
  node.addEventListener("click", () => send(model, "selected", key));
  node.addEventListener("keydown", (event) => {
    const moves = { Enter: node, ArrowDown: node.nextSibling, ArrowUp: node.previousSibling };
    const target = moves[event.key];
    if (target?.dataset?.key === undefined) return;
    event.preventDefault();
    event.stopPropagation();
    target.focus();
    send(model, "selected", Number(target.dataset.key));
  });
}

function drawGraph(model, el) {
  const { nodes, edges } = model.get("content");
  const left = MARGIN + LANE * Math.max(0, ...edges.map((edge) => edge.lane));
  const size = { width: left + WIDTH + MARGIN, height: nodes.length * ROW + MARGIN };
  const svg = add(el, "svg", { ...size, role: "group", "aria-label": "model graph" });
  const top = (row) => MARGIN + row * ROW;
  for (const { from, to, lane } of edges) {
    const [start, end] = [top(from) + BOX / 2, top(to) + BOX / 2];
    const d = lane
      ? `M${left} ${start + 4}H${left - LANE * lane}V${end - 4}H${left}m-5 -3l5 3l-5 3`
      : `M${left + 40} ${top(from) + BOX}V${top(to)}m-3 -4l3 4l3 -4`;
    add(svg, "path", { d });
  }
  nodes.forEach(({ key, label, shape, faulty, title }, row) => {
    const group = add(svg, "g", { class: faulty ? "om-faulty" : "" });
    if (key !== null) {
      group.setAttribute("role", "button");
      group.setAttribute("aria-label", `kernel ${label}`);
      add(group, "rect", { x: left, y: top(row), width: WIDTH, height: BOX, rx: 4 });
      selectable(model, group, key);
    }
    const y = top(row) + BOX / 2;
    add(group, "title", {}, title);
    add(group, "text", { x: left + 6, y }, label);
    add(group, "text", { x: left + WIDTH - 6, y, class: "om-shape" }, shape);
  });
}

function drawTable(model, el) {
  const { columns, rows, keys, sortable } = model.get("content");
  if (!columns.length) return;
  const table = add(el, "table");
  const header = add(add(table, "thead"), "tr");
  const [sorted, ascending] = model.get("sort");
  for (const { name, look } of columns) {
    const cell = add(header, "th", { class: look }, sortable ? null : name);
    if (!sortable) continue;
    const arrow = name === sorted ? (ascending ? " ▲" : " ▼") : "";
    add(cell, "button", {}, name + arrow).addEventListener("click", () =>
      send(model, "sort", [name, name !== sorted || !ascending]),
    );
  }
  const body = add(table, "tbody");
  rows.forEach((cells, position) => {
    const row = add(body, "tr");
    if (keys) selectable(model, row, keys[position]);
    cells.forEach((text, column) => add(row, "td", { class: columns[column].look }, text));
  });
}

function render({ model, el }) {
  const isGraph = "nodes" in model.get("content");
  el.classList.add(isGraph ? "om-graph" : "om-table", "tex2jax_ignore", "mathjax_ignore");
  const mark = (reveal) => {
    for (const node of el.querySelectorAll("[data-key]")) {
      const isSelected = Number(node.dataset.key) === model.get("selected");
      node.setAttribute(isGraph ? "aria-pressed" : "aria-selected", isSelected);
      if (!isSelected || !reveal) continue;
      // Not scrollIntoView, which would move the whole notebook too.
      const [item, frame] = [node.getBoundingClientRect(), el.getBoundingClientRect()];
      if (item.top < frame.top + BOX || item.bottom > frame.bottom) {
        el.scrollTop += item.top - frame.top - frame.height / 2;
      }
    }
  };
  const draw = () => {
    const scrolled = el.scrollTop;
    el.replaceChildren();
    (isGraph ? drawGraph : drawTable)(model, el);
    el.scrollTop = scrolled;
    mark(false);
  };
  model.on("change:content", draw);
  model.on("change:selected", () => mark(true));
  draw();
}

export default { render };
