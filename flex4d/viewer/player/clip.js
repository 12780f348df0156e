// The data of an exported folder. It imports no library, so that it can arrive while they do.

import { download, fileError } from "./download.js";

const GZIP_MAGIC = [0x1f, 0x8b, 0x08];
const LENGTH_BYTES = 4; // of the uint32 before the header
const DAMAGED = "is cut short or damaged. Upload it again.";

async function readSettings(url, signal) {
  const file = await download(url, { signal });
  try {
    const settings = JSON.parse(await file.text());
    if (!settings.times?.length) throw new TypeError("It lists no frames.");
    return settings;
  } catch (error) {
    throw fileError(url, DAMAGED, error);
  }
}

/** A host that labels the file `Content-Encoding: gzip` has had the browser inflate it already. */
async function inflate(file) {
  const start = new Uint8Array(await file.slice(0, GZIP_MAGIC.length).arrayBuffer());
  if (!GZIP_MAGIC.every((byte, index) => start[index] === byte)) return file.arrayBuffer();
  return new Response(file.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

/** Browsers do not report a short stream that they inflated themselves, so the header has the length. */
function checkWhole(inflated) {
  const length = new DataView(inflated).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(inflated, LENGTH_BYTES, length)));
  if (inflated.byteLength < LENGTH_BYTES + length + header.bytes) throw new RangeError("It ends early.");
}

async function readActor(url, options) {
  const file = await download(url, options);
  try {
    const inflated = await inflate(file);
    checkWhole(inflated);
    return inflated;
  } catch (error) {
    throw fileError(url, DAMAGED, error);
  }
}

/** `settings` is player.json, and `inflated` holds the bytes of the actor.f4d at `url`. */
export async function fetchClip(folder, { onProgress, signal } = {}) {
  const base = new URL(folder, document.baseURI);
  base.pathname = base.pathname.replace(/\/?$/, "/");
  const settings = await readSettings(new URL("player.json", base), signal);
  const url = new URL("actor.f4d", base);
  const inflated = await readActor(url, { onProgress, signal, size: settings.bytes });
  return { url, settings, inflated };
}
