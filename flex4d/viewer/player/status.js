// The panel in the middle of the page: progress, a stall, or what went wrong.

const STALL_SECONDS = 5;

const panel = document.getElementById("status");
const message = document.getElementById("message");
const meter = document.getElementById("progress");
const reload = document.getElementById("reload");

let stallTimer;
let hasFailed = false;

const megabytes = (bytes) => (bytes / 1e6).toFixed(bytes < 1e6 ? 2 : 1);

/** Shows a notice, with a button that reloads the page. */
export function showNotice(text) {
  if (hasFailed) return;
  clearInterval(stallTimer);
  message.textContent = text;
  meter.hidden = true;
  reload.hidden = false;
  panel.hidden = false;
}

/** Shows a notice that nothing replaces. */
export function showFailure(text) {
  showNotice(text);
  hasFailed = true;
}

/** Shows how much of a file has come. If no more does for a while, it says `whenQuiet(seconds)` instead. */
export function showProgress(name, { loaded, total } = {}, whenQuiet = stalled(name)) {
  if (hasFailed) return;
  const amount = total ? `${megabytes(loaded)} of ${megabytes(total)}` : megabytes(loaded);
  showNotice(loaded ? `Loading ${name}: ${amount} MB` : `Loading ${name}…`);
  if (total) meter.value = loaded / total;
  else meter.removeAttribute("value");
  meter.hidden = false;
  reload.hidden = true;

  let seconds = 0;
  stallTimer = setInterval(() => {
    if (++seconds < STALL_SECONDS) return;
    message.textContent = whenQuiet(seconds);
    reload.hidden = false;
  }, 1000);
}

function stalled(name) {
  return (seconds) => `The download of ${name} has stalled: nothing has come for ${seconds} s. Wait, or reload.`;
}

export function hideStatus() {
  clearInterval(stallTimer);
  panel.hidden = !hasFailed;
}
