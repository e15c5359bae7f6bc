"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Users' words enter the page only here, and only as text.
function add(parent, tag, text = "", className = "") {
  const child = Object.assign(document.createElement(tag), { textContent: text, className });
  return parent.appendChild(child);
}

function showTip(event) {
  const tip = byId("tip");
  const text = event.target.closest("[data-tip]")?.dataset.tip;
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  const above = event.clientY - tip.offsetHeight - 12;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, room))}px`;
  tip.style.top = `${above > 0 ? above : event.clientY + 20}px`;
}
document.addEventListener("pointermove", showTip);
document.addEventListener("pointerdown", showTip);
document.addEventListener("scroll", () => (byId("tip").hidden = true), true);

const share = (thousandths) => (thousandths / 1000).toFixed(3);

// Draws `pair` with the weights of `frame`. With a `shift` of 1, each target word gets the
// attention of the step that reads it. `lines` may hold two elements to write the sentences in.
function heatMap(parent, pair, frame, shift = 0, lines = null) {
  const table = add(parent, "table", "", "map");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  const weight = (j, i) => frame.attention?.[j + shift]?.[i] ?? 0;
  const labels = { source: pair.source.map(() => []), target: pair.target.map(() => []) };

  function label(side, place, element) {
    element.classList.toggle("unknown", pair[`unknown_${side}`].includes(place));
    labels[side][place].push(element);
    const point = (on) => {
      labels[side][place].forEach((own) => own.classList.toggle("pointed", on));
      labels[side === "source" ? "target" : "source"].forEach((elements, k) => {
        const lit = on ? (side === "source" ? weight(k, place) : weight(place, k)) : 0;
        const colour = lit ? `rgb(245 158 11 / ${lit / 1000})` : "";
        elements.forEach((other) => (other.style.backgroundColor = colour));
      });
    };
    element.addEventListener("pointerenter", () => point(true));
    element.addEventListener("pointerleave", () => point(false));
    return element;
  }

  function inLine(side, place, text) {
    if (!lines) return;
    label(side, place, add(lines[side], "span", text));
    lines[side].append(" ");
  }

  add(head, "th");
  pair.source.forEach((word, i) => {
    if (frame.attention) add(label("source", i, add(head, "th")), "span", word);
    inLine("source", i, word);
  });
  add(head, "th", "p");

  pair.target.forEach((word, j) => {
    const text = frame.replaced[j] === undefined ? word : `${word} → ${frame.replaced[j]}`;
    const row = add(body, "tr");
    label("target", j, add(row, "th", text));
    inLine("target", j, text);
    const centre = frame.centres?.[j + shift] / 1000; // NaN without a window
    if (frame.attention) {
      pair.source.forEach((from, i) => {
        const outside = Math.abs(i - Math.floor(centre)) > pair.radius;
        const cell = add(row, "td", "", outside ? "outside" : "");
        if (!outside) cell.style.backgroundColor = `rgb(8 81 156 / ${weight(j, i) / 1000})`;
        cell.dataset.tip = `${word} ← ${from}: ${outside ? "outside the window" : share(weight(j, i))}`;
        if (i === Math.min(Math.round(centre), pair.source.length - 1)) {
          add(cell, "div", "", "centre").style.left = `${100 * Math.min(1, centre - i + 0.5)}%`;
          cell.dataset.tip += `; the window's centre is ${centre.toFixed(2)}`;
        }
      });
    }
    const bar = add(row, "td", "", "probability");
    bar.dataset.tip = `p(${word}) = ${share(frame.probabilities[j])}`;
    add(bar, "div").style.width = `${frame.probabilities[j] / 10}%`;
  });
}
