// What the real camera showed that the avatars do not. It is known for that direction alone, and fades away from it.

import { MathUtils, Vector3 } from "three";
import { SPLAT } from "./avatar.js";
import { blendVectors, Series } from "./series.js";

const CHANNELS = 7; // right, down, a disc's two widths, and three of colour
const [NONE, WHOLE] = [60, 10].map((degrees) => Math.cos(MathUtils.degToRad(degrees)));

export class Corrections {
  #count;
  #steps;
  #changes;
  #viewpoints;

  constructor(reader, frameCount, count) {
    this.#count = count;
    this.#steps = reader.header();
    this.#changes = new Series(reader, frameCount, CHANNELS * count);
    this.#viewpoints = reader.table().read();
  }

  /** Corrects posed splats, at a stencil. */
  apply(frames, eye, splats) {
    const count = this.#count;
    const { sizeStep, colourStep } = this.#steps;
    const changes = this.#changes.at(frames);
    const [camera, right, down] = [0, 3, 6].map((column) => blendVectors(frames, this.#viewpoints, 9, column));
    const centre = new Vector3();
    const toEye = new Vector3();
    const toCamera = new Vector3();
    for (let n = 0, splat = 0; n < count; n++, splat += SPLAT.length) {
      centre.fromArray(splats, splat + SPLAT.centre);
      toEye.subVectors(eye, centre);
      toCamera.subVectors(camera, centre);
      const cosine = toEye.dot(toCamera) / Math.sqrt(toEye.lengthSq() * toCamera.lengthSq());
      if (!(cosine > NONE)) continue;
      const share = MathUtils.smoothstep(cosine, NONE, WHOLE);

      centre.addScaledVector(right, share * changes[n]).addScaledVector(down, share * changes[count + n]);
      centre.toArray(splats, splat + SPLAT.centre);
      for (let k = 0; k < 3; k++) {
        splats[splat + SPLAT.scales + k] *= Math.exp(share * sizeStep * changes[(2 + (k % 2)) * count + n]);
        splats[splat + SPLAT.colour + k] += share * colourStep * changes[(4 + k) * count + n];
      }
    }
  }
}
