// Reads actor.f4d. flex4d/viewer/compact.py describes the format.

const VERSION = 1;
const FAINTEST = 1 / 255;
export const WIDTH = 4096; // texels in a row of a texture

/**
 * The Gaussians as rows of `stride` floats, and the times between which each one shows. A row is: position, time;
 * velocity, duration; scales, opacity; quaternion wxyz; then RGB for each spherical harmonic.
 */
export async function readCompact(response) {
  const buffer = await new Response(response.body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  let at = 0;
  const take = (length) => new Uint8Array(buffer, (at += length) - length, length);
  const header = () => JSON.parse(new TextDecoder().decode(take(new DataView(take(4).slice().buffer).getUint32(0, true))));

  const { format, version, count, coefficients } = header();
  if (format !== "flex4d" || version > VERSION) throw new Error("actor.f4d is not for this player. Export it again.");
  const stride = 16 + 4 * Math.ceil((3 * coefficients) / 4);
  const rows = new Float32Array(Math.max(Math.ceil((count * stride) / 4 / WIDTH), 1) * WIDTH * 4);
  for (let first = 0; first < count; ) {
    const block = header();
    block.columns.forEach(({ step, offset, bytes }, column) => {
      const planes = take(bytes * block.count);
      for (let i = 0, before = 0; i < block.count; i++) {
        let value = 0;
        for (let plane = bytes - 1; plane >= 0; plane--) value = value * 256 + planes[plane * block.count + i];
        value += offset + before;
        if (column < 3) before = value;
        rows[(first + i) * stride + column] = value * step;
      }
    });
    first += block.count;
  }

  const births = new Float32Array(count), deaths = new Float32Array(count);
  for (let i = 0, row = 0; i < count; i++, row += stride) {
    const duration = (rows[row + 7] = Math.exp(rows[row + 7]));
    const opacity = (rows[row + 11] **= 2);
    for (let axis = 0; axis < 3; axis++) {
      rows[row + 4 + axis] /= duration;
      rows[row + 8 + axis] = Math.exp(rows[row + 8 + axis]);
    }
    const half = duration * Math.sqrt(2 * Math.log(opacity / FAINTEST));
    births[i] = rows[row + 3] - half;
    deaths[i] = rows[row + 3] + half;
  }
  return { count, coefficients, stride, rows, births, deaths };
}
