// Values that change with each frame, stored as weighted sums of sparse components.

import { Vector3 } from "three";

const KEPT_FRAMES = 4; // as many as a cubic needs

/** The weighted sum of a stencil's vectors, which start at `column` in rows of `stride` numbers, a row to a frame. */
export function blendVectors(frames, rows, stride = 3, column = 0) {
  const sum = new Vector3();
  for (const [frame, weight] of frames) {
    sum.addScaledVector(new Vector3().fromArray(rows, stride * frame + column), weight);
  }
  return sum;
}

/**
 * Up to `count` frames about a time, as [frame, weight] in Lagrange's polynomial. The clip's ends are held.
 * As in flex4d/avatar/model.py.
 */
export function stencil(times, time, count) {
  time = Math.min(Math.max(time, times[0]), times.at(-1));
  const next = times.findIndex((knot) => knot >= time);
  const first = Math.max(Math.min(next - count / 2, times.length - count), 0);
  const knots = times.slice(first, first + count);
  const weights = knots.map((own) =>
    knots.reduce((product, knot) => (knot === own ? product : (product * (time - knot)) / (own - knot)), 1),
  );
  return weights.map((weight, n) => [first + n, weight]).filter(([, weight]) => weight !== 0);
}

export class Series {
  #frames = [];
  #kept = new Map();
  #blend;

  constructor(reader, frameCount, width) {
    while (this.#frames.length < frameCount) {
      const weights = reader.table().read();
      const entries = reader.table();
      const rank = Math.sqrt(weights.length);
      for (let row = 0; row < weights.length; row += rank) {
        this.#frames.push({ weights: weights.subarray(row, row + rank), entries });
      }
    }
    this.#blend = new Float32Array(width);
  }

  #frame(frame) {
    const width = this.#blend.length;
    const { weights, entries } = this.#frames[frame];
    const values = new Float32Array(width);
    const pairs = entries.read();
    for (let n = 0; n < pairs.length; n += 2) {
      const component = Math.floor(pairs[n] / width);
      values[pairs[n] - component * width] += weights[component] * pairs[n + 1];
    }
    return values;
  }

  /** The values at a stencil. The next call overwrites them. */
  at(frames) {
    const blend = this.#blend.fill(0);
    for (const [frame, weight] of frames) {
      const values = this.#kept.get(frame) ?? this.#frame(frame);
      this.#kept.delete(frame);
      this.#kept.set(frame, values);
      if (this.#kept.size > KEPT_FRAMES) this.#kept.delete(this.#kept.keys().next().value);
      for (let n = 0; n < blend.length; n++) blend[n] += weight * values[n];
    }
    return blend;
  }
}
