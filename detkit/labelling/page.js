// The Labeller's page. It shows the `view` that Python sets, and answers with accept, skip or back.
// A box is {edges: [x1, y1, x2, y2], id, flag, proposed}, in pixels of the upright photo.
// Names reach the page through textContent only, so they stay text.

const LAYOUT = `
  <div class="bar">
    <button class="back" title="B or ←">Back</button>
    <button class="skip" title="S or →">Skip</button>
    <button class="accept" title="Enter">Accept</button>
    <button class="delete" title="Delete">Delete box</button>
    <button class="clear" title="C">Clear</button>
    <button class="undo" title="Z">Undo</button>
    <button class="zoom-out" title="Zoom out: -">−</button>
    <button class="zoom-in" title="Zoom in: +">+</button>
    <span class="title"></span>
  </div>
  <div class="bar classes"></div>
  <div class="warning" role="alert"></div>
  <div class="window"><div class="stage"><img alt=""><div class="boxes"></div></div></div>
  <div class="status"></div>
  <div class="help">Drag to draw. Click a box to move, resize, relabel (1–9) or delete it.
    Enter accepts, S skips, B goes back.</div>`;

const KEYS = {
  enter: "accept", s: "skip", arrowright: "skip", b: "back", arrowleft: "back", delete: "delete", backspace: "delete",
  c: "clear", z: "undo", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", escape: "deselect",
};
const [LEFT, TOP, RIGHT, BOTTOM] = [0, 1, 2, 3];
const HANDLES = { // each moves these edges
  nw: [LEFT, TOP], n: [TOP], ne: [RIGHT, TOP], e: [RIGHT], se: [RIGHT, BOTTOM], s: [BOTTOM], sw: [LEFT, BOTTOM], w: [LEFT],
};
const LEAST_DRAG = 4; // screen pixels; a shorter one is a click
const LOOKING_TIME = 500; // milliseconds for which boxes that arrive late cannot be accepted

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const area = ({ edges: [x1, y1, x2, y2] }) => (x2 - x1) * (y2 - y1);
const holds = ({ edges: [x1, y1, x2, y2] }, [x, y]) => x1 <= x && x <= x2 && y1 <= y && y <= y2;
const ordered = ([x1, y1, x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];

function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

class Page {
  constructor(model, root) {
    Object.assign(this, { model, root, classes: model.get("classes"), classId: 0, drafts: new Map() });
    root.innerHTML = LAYOUT;
    root.tabIndex = 0;
    root.dataset.lmSuppressShortcuts = "true"; // or Jupyter takes the keys for its own commands
    [this.stage, this.image] = [this.part("stage"), root.querySelector("img")];
    this.actions = {
      accept: () => this.accept(),
      skip: () => this.leave("skip"),
      back: () => this.leave("back"),
      delete: () => this.selected && this.change(this.boxes.filter((box) => box !== this.selected)),
      clear: () => this.change([]),
      undo: () => this.undo(),
      deselect: () => (this.selected = null),
      "zoom-in": () => this.setZoom(this.zoom * 1.5),
      "zoom-out": () => this.setZoom(this.zoom / 1.5),
    };
    for (const [name, action] of Object.entries(this.actions)) this.onClick(this.part(name), action);
    this.classes.forEach(({ name, colour }, id) => {
      const button = add(this.part("classes"), "button", "", id < 9 ? `${id + 1}  ${name}` : name);
      button.title = name;
      button.style.setProperty("--colour", colour);
      this.onClick(button, () => this.chooseClass(id));
    });
    root.addEventListener("keydown", (event) => this.keyDown(event));
    this.stage.addEventListener("pointerdown", (event) => this.pointerDown(event));
    this.stage.addEventListener("pointermove", (event) => this.pointerMove(event));
    this.stage.addEventListener("pointerup", () => this.pointerUp());
    this.stage.addEventListener("pointercancel", () => this.pointerUp());
    this.image.addEventListener("load", () => this.draw());
    for (const name of ["status", "warning"]) model.on(`change:${name}`, () => this.drawText());
    model.on("change:view", () => this.show());
    model.on("change:late", () => this.takeLate());
    this.show();
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  onClick(button, action) {
    button?.addEventListener("click", (event) => {
      this.root.focus({ preventScroll: true });
      if (action === this.actions.accept && event.detail > 1) return; // a double click would accept the next photo too
      action();
      this.draw();
    });
  }

  // Coming and going

  show() {
    const view = (this.view = this.model.get("view"));
    const draft = this.drafts.get(view.photo);
    this.boxes = draft ?? structuredClone(view.boxes);
    Object.assign(this, { history: [], touched: Boolean(draft), selected: null, drag: null, lateAt: -Infinity });
    URL.revokeObjectURL(this.image.src);
    if (view.jpeg) {
      this.image.src = URL.createObjectURL(new Blob([view.jpeg], { type: "image/jpeg" }));
      this.stage.style.setProperty("--proportion", view.size[0] / view.size[1]);
    }
    this.setZoom(1);
    this.takeLate();
    this.drawText();
    this.draw();
  }

  takeLate() { // proposals for the photo on screen, unless the user has begun on it
    const late = this.model.get("late");
    if (late.turn !== this.view.turn || this.touched || this.drag) return;
    Object.assign(this, { boxes: structuredClone(late.boxes), lateAt: performance.now() });
    this.draw();
  }

  accept() {
    const visible = this.view.jpeg && this.image.complete && performance.now() - this.lateAt > LOOKING_TIME;
    if (!visible) return;
    this.drafts.delete(this.view.photo);
    this.model.send({ action: "accept", turn: this.view.turn, boxes: this.boxes });
  }

  leave(action) {
    if (this.touched) this.drafts.set(this.view.photo, this.boxes);
    this.model.send({ action, turn: this.view.turn });
  }

  // Editing. Boxes are replaced and never altered, so that earlier lists serve for undo.

  change(boxes, selected = null) {
    this.history.push(this.boxes);
    Object.assign(this, { boxes, selected, touched: true });
  }

  undo() {
    Object.assign(this, { boxes: this.history.pop() ?? this.boxes, selected: null });
  }

  chooseClass(id) {
    this.classId = id;
    if (!this.selected) return;
    const relabelled = { ...this.selected, id, proposed: false };
    this.change(this.boxes.map((box) => (box === this.selected ? relabelled : box)), relabelled);
  }

  takeHint(hint) {
    const taken = { edges: hint.edges, id: hint.id, flag: 0 };
    const kept = this.boxes.filter((box) => String(box.edges) !== String(hint.replaces));
    this.change([...kept, taken], taken);
  }

  setZoom(zoom) {
    const frame = this.part("window");
    const before = this.zoom ?? 1;
    const [x, y] = [frame.scrollLeft + frame.clientWidth / 2, frame.scrollTop + frame.clientHeight / 2];
    this.zoom = clamp(zoom, 1, 12);
    this.stage.style.setProperty("--zoom", this.zoom);
    frame.scrollTo((x * this.zoom) / before - frame.clientWidth / 2, (y * this.zoom) / before - frame.clientHeight / 2);
  }

  keyDown(event) {
    const key = event.key.toLowerCase();
    const modified = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
    const isClass = /^[1-9]$/.test(key) && Number(key) <= this.classes.length;
    const pressesButton = key === "enter" && event.target !== this.root;
    if (modified || pressesButton || !(isClass || key in KEYS)) return;
    event.preventDefault();
    event.stopPropagation();
    // A key that is held down must not accept photos unseen, nor Shift+Enter, which is meant for the notebook.
    if (this.drag || (key === "enter" && (event.repeat || event.shiftKey))) return;
    if (isClass) this.chooseClass(Number(key) - 1);
    else this.actions[KEYS[key]]();
    this.draw();
  }

  // The pointer

  point(event) {
    const [frame, [width, height]] = [this.stage.getBoundingClientRect(), this.view.size];
    const [x, y] = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
    return [clamp(x, 0, 1) * width, clamp(y, 0, 1) * height];
  }

  pointerDown(event) {
    if (event.button !== 0) return;
    event.preventDefault();
    this.root.focus({ preventScroll: true });
    const { handle, hint } = event.target.dataset;
    if (hint) {
      this.takeHint(this.view.hints[hint]);
      return this.draw();
    }
    const start = this.point(event);
    const box = this.selected && (handle || holds(this.selected, start)) ? this.selected : null;
    this.drag = { start, box, handle, before: this.boxes, screen: [event.clientX, event.clientY], moved: false };
    this.stage.setPointerCapture(event.pointerId);
  }

  dragged(point) { // the box that the drag makes, if it ends at this point
    const { start, box, handle } = this.drag;
    if (!box) return { edges: ordered([...start, ...point]), id: this.classId, flag: 0 };
    let edges = box.edges.map((edge, side) => (HANDLES[handle]?.includes(side) ? point[side % 2] : edge));
    if (!handle) {
      const shift = [0, 1].map((axis) => clamp(point[axis] - start[axis], -edges[axis], this.view.size[axis] - edges[axis + 2]));
      edges = edges.map((edge, side) => edge + shift[side % 2]);
    }
    return { ...box, edges: ordered(edges), proposed: false };
  }

  pointerMove(event) {
    const drag = this.drag;
    if (!drag) return;
    drag.moved ||= Math.hypot(event.clientX - drag.screen[0], event.clientY - drag.screen[1]) >= LEAST_DRAG;
    if (!drag.moved) return;
    drag.made = this.dragged(this.point(event));
    this.boxes = drag.box ? drag.before.map((box) => (box === drag.box ? drag.made : box)) : [...drag.before, drag.made];
    this.selected = drag.box && drag.made;
    this.draw();
  }

  pointerUp() {
    if (!this.drag) return;
    const [{ start, before, moved, made, handle }, after] = [this.drag, this.boxes];
    Object.assign(this, { drag: null, boxes: before });
    if (moved && area(made) > 0) this.change(after, this.selected);
    else if (moved) this.selected = null;
    else if (!handle) { // a click takes the smallest box there, and each further click the next
      const under = this.boxes.filter((box) => holds(box, start)).sort((a, b) => area(a) - area(b));
      this.selected = under[under.indexOf(this.selected) + 1] ?? null;
    }
    this.draw();
  }

  // Drawing

  drawText() {
    for (const name of ["status", "warning"]) this.part(name).textContent = this.model.get(name);
    this.part("warning").hidden = !this.model.get("warning");
    this.part("title").textContent = this.view.title;
  }

  drawBox({ edges: [x1, y1, x2, y2], id }, kind, text) {
    const [element, [width, height]] = [add(this.part("boxes"), "div", `box ${kind}`), this.view.size];
    const [across, down] = [(x) => `${(100 * x) / width}%`, (y) => `${(100 * y) / height}%`];
    Object.assign(element.style, { left: across(x1), top: down(y1), width: across(x2 - x1), height: down(y2 - y1) });
    element.style.setProperty("--colour", this.classes[id].colour);
    element.classList.toggle("at-top", y1 / height < 0.04); // there its tag would be cut off
    element.classList.toggle("at-bottom", y2 / height > 0.96);
    element.classList.toggle("at-right", x1 / width > 0.8);
    return [element, add(element, "span", "tag", text)];
  }

  draw() {
    const hasPhoto = Boolean(this.view.jpeg);
    this.part("boxes").replaceChildren();
    for (const box of this.boxes) {
      const kind = box === this.selected ? "selected" : box.proposed ? "proposed" : "";
      const [element] = this.drawBox(box, kind, this.classes[box.id].name + (box.flag ? " (ignored)" : ""));
      for (const [handle, sides] of Object.entries(box === this.selected ? HANDLES : {})) {
        const place = (low, high) => (sides.includes(low) ? "0" : sides.includes(high) ? "100%" : "50%");
        const knob = add(element, "div", "handle");
        Object.assign(knob.style, { left: place(LEFT, RIGHT), top: place(TOP, BOTTOM), cursor: `${handle}-resize` });
        knob.dataset.handle = handle;
      }
    }
    this.view.hints.forEach((hint, index) => {
      if (this.boxes.some((box) => String(box.edges) === String(hint.edges) && box.id === hint.id)) return; // taken
      const [, tag] = this.drawBox(hint, "hint", `${hint.kind}? Use ${this.classes[hint.id].name}`);
      tag.dataset.hint = index;
    });
    [...this.part("classes").children].forEach((button, id) => button.setAttribute("aria-pressed", id === this.classId));
    const usable = {
      accept: hasPhoto, skip: hasPhoto, back: this.view.has_earlier, delete: this.selected, clear: this.boxes.length,
      undo: this.history.length, "zoom-in": hasPhoto, "zoom-out": this.zoom > 1,
    };
    for (const [name, value] of Object.entries(usable)) this.part(name).disabled = !value;
    this.part("accept").textContent = hasPhoto && !this.boxes.length ? "Accept as empty" : "Accept";
    this.part("window").hidden = !hasPhoto;
  }
}

export default {
  render({ model, el }) {
    new Page(model, add(el, "div", "detkit-labeller"));
  },
};
