// The panel in the middle of the page: progress, a stall, or what went wrong.

const STALL_SECONDS = 5;

const panel = document.getElementById("status");
const message = document.getElementById("message");
const meter = document.getElementById("progress");
const reload = document.getElementById("reload");

let stallTimer;
let hasFailed = false;

const megabytes = (bytes) => (bytes / 1e6).toFixed(2);

function show(text, { isBusy, fraction }) {
  clearInterval(stallTimer);
  if (hasFailed) return;
  message.textContent = text;
  if (fraction) meter.value = fraction;
  else meter.removeAttribute("value");
  meter.hidden = !isBusy;
  reload.hidden = isBusy;
  panel.hidden = false;
}

/** Shows that work goes on, for no known time. */
export function showBusy(text) {
  show(text, { isBusy: true });
}

/** Shows a notice, with a button that reloads the page. */
export function showNotice(text) {
  show(text, { isBusy: false });
}

/** Shows a notice that nothing replaces. */
export function showFailure(text) {
  showNotice(text);
  hasFailed = true;
}

/** Shows how much of a download has come, and says so if no more does for a while. */
export function showProgress(name, { loaded, total } = {}) {
  const amount = total ? `${megabytes(loaded)} of ${megabytes(total)}` : megabytes(loaded);
  show(loaded ? `Loading ${name}: ${amount} MB` : `Loading ${name}…`, { isBusy: true, fraction: loaded / total });
  let seconds = 0;
  stallTimer = setInterval(() => {
    if (++seconds < STALL_SECONDS || hasFailed) return;
    message.textContent = loaded
      ? `The download of ${name} has stalled at ${amount} MB: nothing has come for ${seconds} s.`
      : `Still waiting for ${name} after ${seconds} s. The link is slow, or has stalled.`;
    reload.hidden = false;
  }, 1000);
}

export function hideStatus() {
  panel.hidden = !hasFailed;
}
