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

// Adds an element with a user's text. A sentence comes with its direction, and a single word takes
// that of its script.
function prose(parent, tag, { text, dir = "auto" }) {
  return Object.assign(write(add(parent, tag), text), { dir });
}

// Calls `show` now and after each change to these controls. Their values are kept in the history's
// entry: a browser that restores them itself, after Back, does not tell the page.
function follow(ids, show) {
  const controls = ids.map(byId);
  for (const control of controls) {
    const kept = history.state?.[control.id];
    const isOffered = !control.options || [...control.options].some((x) => x.value === kept);
    if (kept !== undefined && isOffered) control.value = kept;
    control.addEventListener(control.matches("input") ? "input" : "change", show);
    control.addEventListener("change", () => {
      history.replaceState({ ...history.state, [control.id]: control.value }, "");
    });
  }
  show();
}

// Sets a control's value, as if the user had changed it.
function choose(id, value) {
  byId(id).value = value;
  for (const type of ["input", "change"]) byId(id).dispatchEvent(new Event(type));
}

// Makes rows of elements one stop for Tab, within which the arrow keys move. A row may have gaps.
// A later call for the same elements replaces the earlier one.
function rove(rows, isMirrored = false) {
  const across = isMirrored ? -1 : 1;
  const moves = { ArrowLeft: [0, -across], ArrowRight: [0, across], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
  let stop = rows.flat().find(Boolean);
  rows.forEach((row, y) => row.forEach((element, x) => {
    if (!element) return;
    element.tabIndex = element === stop ? 0 : -1;
    element.onfocus = () => {
      stop.tabIndex = -1;
      (stop = element).tabIndex = 0;
    };
    element.onkeydown = (event) => {
      if (!moves[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      const [down, right] = moves[event.key];
      const next = rows[y + down] ?? [];
      (next[Math.min(x + right, next.length - 1)] ?? (down ? next.find(Boolean) : null))?.focus();
    };
  }));
}

// Scrolls as little as will bring the element into view.
const reveal = (element) => element.scrollIntoView({ block: "nearest", inline: "nearest" });

// A table's first column stays in place while the others scroll under it. The browser would leave
// the focus there, because it takes such a cell to be in view.
document.addEventListener("focusin", ({ target }) => {
  const cell = target.closest(".scroll td, .scroll th");
  if (!cell?.cellIndex) return;
  cell.closest(".scroll").style.scrollPaddingInlineStart = `${cell.parentElement.cells[0].offsetWidth}px`;
  reveal(cell);
});

// A table that is wider than the screen says so. A column that is only partly in view is left blank,
// because the visible part of a cell may read as another value, as "13.6" does as "3.6".
function hideCutColumns(box) {
  const [names, ...headers] = every("thead th", box).map((cell) => cell.getBoundingClientRect());
  const { right } = box.getBoundingClientRect();
  const padding = 6;
  box.previousElementSibling.hidden = box.scrollWidth <= box.clientWidth;
  headers.forEach((header, k) => {
    const isCut = header.left + padding < names.right || header.right - padding > right;
    const canFit = header.width + 2 * padding < right - names.right;
    for (const cell of every(`tr > :nth-child(${k + 2})`, box)) cell.classList.toggle("cut", isCut && canFit);
  });
}

// A row's name wraps if it has more characters than this, so that it leaves room for other columns.
const LONGEST_NAME = 48;

for (const table of every(".scroll > .figures:not(.prose)")) {
  const box = table.parentElement;
  for (const name of every("td:first-child", table)) name.classList.toggle("wraps", name.textContent.length > LONGEST_NAME);
  box.before(add(document.body, "p", "Scroll sideways for more columns ↔", "note on-screen more"));
  box.addEventListener("scroll", () => hideCutColumns(box));
  new ResizeObserver(() => requestAnimationFrame(() => hideCutColumns(box))).observe(box);
}

// On paper nothing scrolls or unfolds. The width is that of A4 and of Letter within their margins.
const PAPER_WIDTH = 690;

// Returns copies of a table that each fit the paper, with its first column and some of the others.
function splitForPaper(table) {
  const [names, ...widths] = every("thead th:not(.on-screen)", table).map((cell) => cell.offsetWidth);
  const groups = [];
  let room = 0;
  widths.forEach((width, k) => {
    if (width > room) {
      groups.push([0]);
      room = PAPER_WIDTH - names;
    }
    groups.at(-1).push(k + 1);
    room -= width;
  });
  return groups.map((columns) => {
    const copy = table.cloneNode(true);
    for (const row of copy.rows) [...row.cells].forEach((cell, k) => columns.includes(k) || cell.remove());
    return copy;
  });
}

addEventListener("beforeprint", () => {
  const folded = every("details:not([open])");
  folded.forEach((details) => (details.open = true));
  document.body.classList.add("printing");
  const undo = [];
  for (const table of every(".scroll > table")) {
    table.style.width = "min-content";
    const toFit = Math.min(1, PAPER_WIDTH / table.offsetWidth);
    const parts = toFit < 1 && table.matches(".figures:not(.prose)") ? splitForPaper(table) : [];
    if (parts.length) {
      table.after(...parts);
      table.hidden = true;
      undo.push(() => parts.forEach((part) => part.remove()), () => (table.hidden = false));
    } else table.style.setProperty("--to-fit", toFit);
    table.style.width = "";
  }
  undo.push(() => folded.forEach((x) => (x.open = false)), () => document.body.classList.remove("printing"));
  addEventListener("afterprint", () => undo.forEach((step) => step()), { once: true });
});
