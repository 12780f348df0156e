// The bar, the keys and the hint.

const HINT_MS = 6000;
const SAME_TIME = 1e-4; // seconds
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

const element = (id) => document.getElementById(id);

/** Works the actor. It fires "change" when the visitor changes its time, its speed or whether it plays. */
export class Transport extends EventTarget {
  #actor;

  constructor(actor) {
    super();
    this.#actor = actor;
    const slider = element("time");
    slider.min = actor.times[0];
    slider.max = actor.times.at(-1);
    slider.oninput = () => this.#pauseAt(slider.valueAsNumber);
    slider.onpointerup = () => requestAnimationFrame(() => this.#pauseAt(this.#nearestFrame()));
    element("play").onclick = () => this.#toggle();
    this.#offerSpeeds();
    if (actor.times.length > 1) addEventListener("keydown", (event) => this.#press(event));
    else element("controls").classList.add("still");
  }

  /** Brings the bar up to date with the actor. */
  refresh() {
    const { time, playing } = this.#actor;
    element("time").value = time;
    element("clock").textContent = `${time.toFixed(2)} s`;
    element("play").ariaLabel = playing ? "Pause" : "Play";
  }

  #offerSpeeds() {
    const menu = element("speed");
    const { speed } = this.#actor;
    if (![...menu.options].some(({ value }) => Number(value) === speed)) menu.add(new Option(`${speed}×`, speed));
    menu.value = speed;
    menu.onchange = () => {
      this.#actor.speed = Number(menu.value);
      this.#changed();
    };
  }

  /** The menu keeps ↑ and ↓. A button that was reached with Tab keeps Space. */
  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in STEPS) this.#step(STEPS[event.key]);
    else if (event.key === " " && !event.target.matches("button")) this.#toggle();
    else return;
    event.preventDefault();
  }

  #toggle() {
    if (this.#actor.playing) this.#actor.pause();
    else this.#actor.play();
    this.#changed();
  }

  #step(direction) {
    const { time, times } = this.#actor;
    const ahead = times.filter((frame) => direction * (frame - time) > SAME_TIME);
    this.#pauseAt((direction > 0 ? ahead[0] : ahead.at(-1)) ?? time);
  }

  #nearestFrame() {
    const { time, times } = this.#actor;
    return times.reduce((best, frame) => (Math.abs(frame - time) < Math.abs(best - time) ? frame : best));
  }

  #pauseAt(time) {
    this.#actor.pause();
    this.#actor.time = time;
    this.#changed();
  }

  #changed() {
    this.refresh();
    this.dispatchEvent(new Event("change"));
  }
}

let hintTimer;

/** Shows a line at the top until the visitor takes hold of the picture; for a few seconds at most, unless it lasts. */
function showHint(text, { isLasting = false } = {}) {
  const hint = element("hint");
  hint.textContent = text;
  hint.hidden = false;
  hint.classList.toggle("lasting", isLasting);
  clearTimeout(hintTimer);
  if (!isLasting) hintTimer = setTimeout(() => (hint.hidden = true), HINT_MS);
}

function showHelp() {
  const touch = "Drag to orbit.\nPinch to zoom.\nTwo fingers pan.";
  const mouse = "Drag to orbit.\nScroll to zoom.\nRight-drag to pan.";
  showHint(matchMedia("(pointer: coarse)").matches ? touch : mouse);
}

/** Browsers keep the clipboard from a page on plain HTTP, and from most iframes; then the link is shown, selected. */
async function copy(link) {
  try {
    await navigator.clipboard.writeText(link);
    showHint("Link copied");
  } catch {
    showHint(link, { isLasting: true });
    getSelection().selectAllChildren(element("hint"));
    if (document.execCommand("copy")) showHint("Link copied");
  }
}

/** Shows the bar, and connects the buttons that do not work the actor. */
export function showControls({ reset, link }) {
  element("controls").hidden = false;
  element("reset").onclick = reset;
  element("copy").onclick = () => copy(link());
  element("help").onclick = showHelp;
  element("controls").onclick = ({ target, detail }) => {
    if (detail) target.closest("button")?.blur(); // after a click, Space plays rather than presses it again
  };
  for (const type of ["pointerdown", "wheel"]) {
    document.querySelector("canvas").addEventListener(type, () => (element("hint").hidden = true), { passive: true });
  }
  showHelp();
}
