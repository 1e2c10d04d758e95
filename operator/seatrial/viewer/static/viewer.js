// The theme, filters that apply at once, and live updates. Pages are drawn on the server.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = localStorage.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

// A form's button is usable once exactly as many boxes are ticked as the form asks for.
function enableButtons() {
  for (const form of document.querySelectorAll("form[data-ticks]")) {
    const ticked = form.querySelectorAll("input:checked").length;
    document.querySelector(`button[form="${form.id}"]`).disabled = ticked !== Number(form.dataset.ticks);
  }
}

function inUse(region) {
  const selection = getSelection();
  const typing = document.activeElement.matches("select, input[type=search]") && region.contains(document.activeElement);
  return typing || (!selection.isCollapsed && selection.containsNode(region, true));
}

function showEnd(log) {
  log.scrollTop = log.scrollHeight;
}

// Keeps the reader's ticks, open details and place. A log that was at its end stays at its end.
function replace(old, fresh) {
  const ticked = new Set([...old.querySelectorAll("input:checked")].map((box) => box.value));
  const open = [...old.querySelectorAll("details")].map((details) => details.open);
  const places = [...old.querySelectorAll(".log, .scroll")].map((box) => ({
    left: box.scrollLeft,
    top: box.scrollTop,
    atEnd: box.scrollTop + box.clientHeight >= box.scrollHeight - 4,
  }));
  old.replaceWith(fresh);
  fresh.querySelectorAll("input[type=checkbox]").forEach((box) => (box.checked = ticked.has(box.value)));
  fresh.querySelectorAll("details").forEach((details, index) => (details.open = Boolean(open[index])));
  fresh.querySelectorAll(".log, .scroll").forEach((box, index) => {
    const place = places[index] ?? { left: 0, top: 0, atEnd: true };
    box.scrollTo(place.left, place.top);
    if (place.atEnd && box.matches("[data-tail]")) showEnd(box);
  });
}

// What the server last sent for each region, which is a child of <main> with an id.
const sent = new Map();

function update(main, fresh) {
  const regions = [...fresh.children];
  const ids = new Set(regions.map((region) => region.id));
  [...main.children].filter((region) => !ids.has(region.id)).forEach((region) => region.remove());
  let held = false;
  regions.forEach((region, index) => {
    const old = [...main.children].find((child) => child.id === region.id);
    const html = region.outerHTML;
    if (old && sent.get(region.id) === html) return;
    if (old && inUse(old)) return void (held = true);
    sent.set(region.id, html);
    if (old) replace(old, region);
    else main.insertBefore(region, main.children[index] ?? null);
  });
  if (!held) main.dataset.refresh = fresh.dataset.refresh;
  enableButtons();
}

async function refresh(main) {
  const stale = document.getElementById("stale");
  try {
    const response = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) throw new Error(fresh.querySelector("#failure p")?.textContent ?? response.statusText);
    if (main.querySelector("#failure")) return location.reload();
    update(main, fresh.querySelector("main"));
    stale.hidden = true;
  } catch (error) {
    stale.firstElementChild.textContent = error instanceof TypeError ? "the viewer does not answer." : error.message;
    stale.hidden = false;
  }
}

async function keepFresh(main) {
  for (const region of main.children) sent.set(region.id, region.outerHTML);
  while (Number(main.dataset.refresh)) {
    await new Promise((resolve) => setTimeout(resolve, Number(main.dataset.refresh)));
    if (!document.hidden) await refresh(main);
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("select") && !target.form.matches("[data-manual]")) target.form.requestSubmit();
  enableButtons();
});

document.addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  document.querySelectorAll("[data-tail]").forEach(showEnd);
  keepFresh(document.querySelector("main"));
  enableButtons();
});

// The browser restores ticks after a step back.
addEventListener("pageshow", enableButtons);
