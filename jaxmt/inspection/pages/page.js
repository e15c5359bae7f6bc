"use strict";
const byId = (id) => document.getElementById(id);
const every = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const data = JSON.parse(byId("data").textContent);

// Users' words enter the page only through `add` and `write`, and only as text.
function add(parent, tag, text = "", className = "") {
  const child = Object.assign(document.createElement(tag), { textContent: text, className });
  return parent.appendChild(child);
}

// Appends text to an element. <unk>, <s> and </s> are isolated, so that their Latin letters do not
// turn a right-to-left sentence around.
function write(element, text) {
  text.split(/(<unk>|<\/?s>)/).forEach((part, k) => {
    if (k % 2) add(element, "bdi", part).dir = "ltr";
    else element.append(part);
  });
  return element;
}

// Adds an element with a user's text, which runs in the direction of its own script.
function prose(parent, tag, text) {
  return Object.assign(write(add(parent, tag), text), { dir: "auto" });
}

// Calls `show` now and after each change to these controls. Their values are kept in the history's
// entry: a browser that restores them itself, after Back, does not tell the page.
function follow(ids, show) {
  const controls = ids.map(byId);
  for (const control of controls) {
    const kept = history.state?.[control.id];
    const isOffered = !control.options || [...control.options].some((x) => x.value === kept);
    if (kept !== undefined && isOffered) control.value = kept;
    control.addEventListener(control.type === "range" ? "input" : "change", show);
    control.addEventListener("change", () => {
      history.replaceState({ ...history.state, [control.id]: control.value }, "");
    });
  }
  show();
}

// Sets a control's value, as if the user had changed it.
function choose(id, value) {
  byId(id).value = value;
  byId(id).dispatchEvent(new Event("change"));
}

// Makes rows of elements one stop for Tab, within which the arrow keys move. A row may have gaps.
function rove(rows, isMirrored = false) {
  const across = isMirrored ? -1 : 1;
  const moves = { ArrowLeft: [0, -across], ArrowRight: [0, across], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
  let stop = rows.flat().find(Boolean);
  rows.forEach((row, y) => row.forEach((element, x) => {
    if (!element) return;
    element.tabIndex = element === stop ? 0 : -1;
    element.addEventListener("focus", () => {
      stop.tabIndex = -1;
      (stop = element).tabIndex = 0;
    });
    element.addEventListener("keydown", (event) => {
      if (!moves[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      const [down, right] = moves[event.key];
      const next = rows[y + down] ?? [];
      (next[Math.min(x + right, next.length - 1)] ?? (down ? next.find(Boolean) : null))?.focus();
    });
  }));
}

// For printing, open every folded section and shrink wide tables to the paper. The width, in
// pixels, is that of A4 and of Letter within their margins.
const PAPER_WIDTH = 690;
addEventListener("beforeprint", () => {
  const folded = every("details:not([open])");
  folded.forEach((details) => (details.open = true));
  for (const table of every(".scroll > table")) {
    table.style.width = "min-content";
    table.style.setProperty("--to-fit", Math.min(1, PAPER_WIDTH / table.offsetWidth));
    table.style.width = "";
  }
  addEventListener("afterprint", () => folded.forEach((x) => (x.open = false)), { once: true });
});
