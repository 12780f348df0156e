// Fetching a file, with errors that name it, the cause and the fix.

const MARKUP = /^\s*<[!?a-z][a-z-]{2}/i;
const SNIFFED_BYTES = 256;

/** An error in a file, which is named by its path from the page if it lies beside the page. */
export function fileError(url, problem, cause) {
  const name = url.href.replace(new URL(".", location.href), "");
  return new Error(`${name} ${problem}`, { cause });
}

function refusal(status) {
  if (status === 404 || status === 410) {
    return `is missing (${status}). Upload the whole exported folder, with any folders in it.`;
  }
  if (status === 401 || status === 403) {
    return `was refused by the host (${status}). Check that it was uploaded, and that anyone may read it.`;
  }
  return `was not sent: the host answered ${status}. Try again later.`;
}

async function request(url, signal) {
  const response = await fetch(url, { signal }).catch((error) => {
    signal?.throwIfAborted();
    const fix = url.origin === location.origin ? "" : ", and that its host allows other sites to read it (CORS)";
    throw fileError(url, `could not be reached. Check the network${fix}.`, error);
  });
  if (!response.ok) throw fileError(url, refusal(response.status));
  return response;
}

/** Content-Length counts the bytes before the browser undoes a Content-Encoding, so with one it tells nothing. */
function lengthOf({ headers }) {
  return headers.has("Content-Encoding") ? 0 : Number(headers.get("Content-Length"));
}

/**
 * A file that is not a web page, as a Blob. `onProgress` gets {loaded, total} in bytes; an unknown total is undefined.
 * `size` is the length to expect if the host gives none.
 */
export async function download(url, { onProgress, signal, size } = {}) {
  const response = await request(url, signal);
  const length = lengthOf(response) || size;
  let loaded = 0;
  const counter = new TransformStream({
    transform(chunk, output) {
      loaded += chunk.length;
      onProgress?.({ loaded, total: loaded <= length ? length : undefined });
      output.enqueue(chunk);
    },
  });
  const counted = new Response(response.body?.pipeThrough(counter), { headers: response.headers });
  const file = await counted.blob().catch((error) => {
    signal?.throwIfAborted();
    const problem = `was cut short after ${loaded.toLocaleString("en")} bytes.`;
    throw fileError(url, `${problem} Reload the page; if it happens again, upload the file again.`, error);
  });
  if (MARKUP.test(await file.slice(0, SNIFFED_BYTES).text())) {
    throw fileError(url, "came as an HTML page. Check that it was uploaded, and that the host asks for no login.");
  }
  return file;
}
