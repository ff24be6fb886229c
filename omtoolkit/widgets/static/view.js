// The graph, the table, a plot's points, and the upload button.
// Names only ever reach the page through textContent, or inside matplotlib's escaped SVG.

const SVG = "http://www.w3.org/2000/svg";
const ROW = 32, BOX = 22, WIDTH = 240, BAR = 96, LANE = 14, MARGIN = 8;
const PAGE_ROWS = 10, PIECE_BYTES = 2 ** 20;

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

// The items are one stop for Tab, and the arrows walk through them. One with a key is selectable.
function walkable(model, items, keys) {
  const go = (position) => {
    items.forEach((item, other) => item.setAttribute("tabindex", other === position ? 0 : -1));
    items[position].focus({ preventScroll: Boolean(keys) });
    if (keys) send(model, "selected", keys[position]);
  };
  const first = Math.max(keys?.indexOf(model.get("selected")) ?? 0, 0);
  items.forEach((item, position) => {
    if (keys) item.dataset.key = keys[position];
    item.dataset.focus = `item ${keys?.[position] ?? position}`;
    item.setAttribute("tabindex", position === first ? 0 : -1);
    item.addEventListener("click", () => go(position));
    item.addEventListener("keydown", (event) => {
      const moves = {
        Enter: 0, " ": 0, ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1,
        PageUp: -PAGE_ROWS, PageDown: PAGE_ROWS, Home: -items.length, End: items.length,
      };
      if (!(event.key in moves) || event.shiftKey || event.ctrlKey || event.altKey) return;
      event.preventDefault();
      event.stopPropagation();
      go(Math.min(Math.max(position + moves[event.key], 0), items.length - 1));
    });
  });
}

function drawGraph(model, el) {
  const { nodes, edges, bars = {} } = model.get("content");
  const left = MARGIN + LANE * Math.max(0, ...edges.map((edge) => edge.lane));
  const size = { width: left + WIDTH + BAR + 2 * MARGIN, height: nodes.length * ROW + MARGIN };
  const svg = add(el, "svg", { ...size, role: "group", "aria-label": "model graph" });
  const top = (row) => MARGIN + row * ROW;
  for (const { from, to, lane } of edges) {
    const [start, end] = [top(from) + BOX / 2, top(to) + BOX / 2];
    const d = lane
      ? `M${left} ${start + 4}H${left - LANE * lane}V${end - 4}H${left}m-5 -3l5 3l-5 3`
      : `M${left + 40} ${top(from) + BOX}V${top(from + 1)}m-3 -4l3 4l3 -4`;
    add(svg, "path", { d });
  }
  const kernels = [];
  nodes.forEach(({ key, label, shape, title, look = "", spoken }, row) => {
    const group = add(svg, "g", { class: look });
    const y = top(row) + BOX / 2, indent = look.includes("om-inside") ? LANE : 0;
    if (key !== null) {
      group.setAttribute("role", "button");
      group.setAttribute("aria-label", spoken);
      const box = { x: left + indent, y: top(row), width: WIDTH - indent, height: BOX, rx: 4 };
      add(group, "rect", { ...box, class: "om-box" });
      kernels.push(group);
    }
    if (key in bars) {
      const [[share, text], x] = [bars[key], left + WIDTH + 4];
      add(group, "rect", { x, y: top(row), width: share * BAR, height: BOX, class: "om-bar" });
      add(group, "text", { x: x + BAR - 2, y, class: "om-shape" }, text);
    }
    add(group, "title", {}, title);
    add(group, "text", { x: left + indent + 6, y }, label);
    add(group, "text", { x: left + WIDTH - 6, y, class: "om-shape" }, shape);
  });
  walkable(model, kernels, nodes.map(({ key }) => key).filter((key) => key !== null));
}

function drawTable(model, el) {
  const { columns, rows, tooltips, keys, footer } = model.get("content");
  if (!columns.length) return;
  const table = add(el, "table");
  const header = add(add(table, "thead"), "tr");
  const [sorted, ascending] = model.get("sort");
  for (const { name, look } of columns) {
    const cell = add(header, "th", { class: look });
    if (name === sorted) cell.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    add(cell, "button", { "data-focus": `header ${name}` }, name).addEventListener("click", () => {
      const [before, wasAscending] = model.get("sort");
      send(model, "sort", [name, name !== before || !wasAscending]);
    });
  }
  const body = add(table, "tbody");
  const lines = rows.map((cells, position) => {
    const line = add(body, "tr");
    cells.forEach((text, column) => {
      const cell = add(line, "td", { class: columns[column].look }, text);
      if (tooltips[position][column]) cell.title = tooltips[position][column];
    });
    return line;
  });
  walkable(model, lines, keys);
  if (footer) add(el, "p", { class: "om-hint" }, footer);
}

function drawPoints(model, el) {
  const { svg, points } = model.get("content");
  el.innerHTML = svg;
  const tip = add(el, "div", { class: "om-tip", role: "tooltip", hidden: "" });
  const inOrder = [...points].sort((a, b) => a.at[0] - b.at[0]);
  const rings = inOrder.map(({ at: [cx, cy], title }) => {
    const ring = add(el.firstChild, "circle", { cx, cy, r: 5, role: "button", "aria-label": title });
    const showTip = () => {
      const [item, frame] = [ring.getBoundingClientRect(), el.getBoundingClientRect()];
      Object.assign(tip, { textContent: title, hidden: false });
      tip.style.left = `${item.right - frame.left + MARGIN}px`;
      tip.style.top = `${Math.min(item.top - frame.top, frame.height - tip.offsetHeight)}px`;
    };
    for (const name of ["mouseenter", "focus"]) ring.addEventListener(name, showTip);
    for (const name of ["mouseleave", "blur"]) ring.addEventListener(name, () => (tip.hidden = true));
    return ring;
  });
  walkable(model, rings, inOrder.map(({ key }) => key));
}

function drawUpload(model, el) {
  const input = add(el, "input", { type: "file", hidden: "" });
  const look = { class: "jupyter-button", "aria-label": model.get("content").label };
  const button = add(el, "button", look, "Upload");
  let file = null;
  const sendFrom = async (offset) => {
    button.textContent = `${Math.floor((100 * offset) / (file.size || 1))}%`;
    const piece = await file.slice(offset, offset + PIECE_BYTES).arrayBuffer();
    model.send({ name: file.name, size: file.size, offset }, undefined, [piece]);
  };
  const end = (text) => {
    file = null;
    Object.assign(button, { textContent: text, disabled: false });
  };
  const goOn = (offset) => sendFrom(offset).catch(() => end("Unreadable: try again"));
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    if (!input.files.length) return;
    [file, button.disabled] = [input.files[0], true];
    input.value = ""; // So that the same file can be chosen again.
    // At once and without bytes, so that a click on Open cannot overtake the news.
    model.send({ name: file.name, size: file.size, offset: 0 });
  });
  model.on("msg:custom", ({ received }) => {
    if (!file) return;
    if (received === null || received >= file.size) end("Upload");
    else goOn(received);
  });
}

// anywidget gives up on a widget whose script takes two seconds to load, and then drops every
// message for it. So the script takes the messages from the widget's comm itself, in Jupyter's widget
// protocol, and asks again for what was missed.
async function stayConnected(model) {
  const widget = await model.widget_manager.get_model(model.get("own_id"));
  if (widget.isDirect || !widget.comm) return;
  widget.isDirect = true;
  // The kernel echoes each change to every page. An echo of an older one must not undo a newer.
  const unechoed = new Map();
  let isFromKernel = false;
  widget.on("change", () => {
    for (const [name, value] of isFromKernel ? [] : Object.entries(widget.changed)) {
      unechoed.set(name, JSON.stringify(value));
    }
  });
  const isCurrent = (name, echo) => {
    if (unechoed.get(name) === JSON.stringify(echo)) unechoed.delete(name);
    return !unechoed.has(name);
  };
  widget.comm.on_msg(({ content: { data }, buffers }) => {
    if (data.method === "custom") return void widget.trigger("msg:custom", data.content, buffers);
    const traits = Object.entries(data.state ?? {})
      .filter(([name]) => !(name in widget.constructor.serializers)) // The layout, a widget itself.
      .filter(([name, value]) => data.method === "update" || isCurrent(name, value));
    isFromKernel = true;
    try {
      widget.set_state(Object.fromEntries(traits));
    } finally {
      isFromKernel = false;
    }
  });
  widget.comm.send({ method: "request_state" }, {});
}

const VIEWS = { graph: drawGraph, table: drawTable, points: drawPoints, upload: drawUpload };

function render({ model, el }) {
  const kind = model.get("kind");
  el.classList.add(`om-${kind}`, "tex2jax_ignore", "mathjax_ignore");
  el.dataset.lmSuppressShortcuts = "true"; // Or the arrows would move through the notebook's cells.
  const mark = (reveal) => {
    for (const node of el.querySelectorAll("[data-key]")) {
      const isSelected = Number(node.dataset.key) === model.get("selected");
      node.setAttribute(kind === "table" ? "aria-selected" : "aria-pressed", isSelected);
      if (!isSelected || !reveal) continue;
      // Not scrollIntoView, which would move the whole notebook too.
      const [item, frame] = [node.getBoundingClientRect(), el.getBoundingClientRect()];
      if (item.top < frame.top + BOX || item.bottom > frame.bottom) {
        el.scrollTop += item.top - frame.top - frame.height / 2;
      }
    }
  };
  const draw = () => {
    const { scrollTop, scrollLeft } = el;
    const focus = el.contains(document.activeElement) && document.activeElement.dataset.focus;
    el.replaceChildren();
    VIEWS[kind](model, el);
    Object.assign(el, { scrollTop, scrollLeft });
    for (const node of el.querySelectorAll("[data-focus]")) {
      if (node.dataset.focus === focus) node.focus({ preventScroll: true });
    }
    mark(kind === "graph"); // Opening a layer moves the rows.
  };
  model.on("change:content", draw);
  model.on("change:sort", draw);
  model.on("change:selected", () => mark(true));
  draw();
}

export default { initialize: ({ model }) => void stayConnected(model), render };
