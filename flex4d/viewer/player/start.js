// Starts the page: fetches the data while the libraries load, and explains what fails. It imports no library itself.

import { fetchClip } from "./clip.js";
import { download, fileError } from "./download.js";
import { showBusy, showFailure, showProgress } from "./status.js";

const LIBRARIES = "three.js and Spark";
const NO_WEBGL =
  "This browser has no WebGL 2, which the player needs. " +
  "Turn on hardware acceleration in its settings, or try another browser.";

function checkWebGL() {
  const context = document.createElement("canvas").getContext("webgl2");
  if (!context) throw new Error(NO_WEBGL);
  context.getExtension("WEBGL_lose_context")?.loseContext(); // a browser allows only a few at once
}

async function checkScript(url) {
  const file = await download(url).catch((error) => {
    if (url.origin === location.origin) throw error;
    throw new Error(`${LIBRARIES} did not load from ${url.host}. Check the network, or use flex4d's --offline.`);
  });
  if (!/script/.test(file.type)) throw fileError(url, "has the wrong type. Have the host send .js as text/javascript.");
}

/** A failed import does not say which file failed, or why, so each is asked for again. */
async function importPlayer() {
  try {
    return await import("./player.js");
  } catch (error) {
    const links = [...document.querySelectorAll("link[rel=modulepreload]")];
    await Promise.all(links.map(({ href }) => checkScript(new URL(href))));
    throw new Error(`The player's scripts did not run (${error.message}). Upload them again, or update the browser.`);
  }
}

/** Starts to show a download, and gives the options that keep it up to date. */
function withProgress(name) {
  showProgress(name);
  return { onProgress: (progress) => showProgress(name, progress) };
}

async function fetchData() {
  const clip = await fetchClip(".", withProgress("actor.f4d"));
  const name = clip.settings.scene;
  const scene = name && (await download(new URL(name, clip.url), withProgress(name)));
  showProgress(LIBRARIES); // browsers do not tell how much of a script has come
  return { clip, scene };
}

try {
  checkWebGL();
  const [{ play }, { clip, scene }] = await Promise.all([importPlayer(), fetchData()]);
  showBusy("Drawing the first frame…");
  await play(clip, scene);
} catch (error) {
  showFailure(error.message);
}
