// Gaussians bound to a skinned surface, as in flex4d/avatar/binding.py.

import { Quaternion, Vector3 } from "three";
import { Series } from "./series.js";
import { Skeleton, Surface } from "./surface.js";

/** Where a posed splat has each of its fields. The colour is in the opponent basis. */
export const SPLAT = Object.freeze({ centre: 0, opacity: 3, scales: 4, quaternion: 8, colour: 12, length: 16 });
const REST = Object.freeze({ offset: 0, quaternion: 3, scales: 7, colour: 10, opacity: 13, length: 14 });

export class Avatar {
  #skeleton;
  #surface;
  #anchors;
  #rest;
  #displacements;
  #colours;

  constructor(reader, frameCount) {
    this.#skeleton = new Skeleton(reader);
    this.#surface = new Surface(reader);
    this.#anchors = reader.table().read();
    this.#rest = reader.table().read();
    this.count = this.#rest.length / REST.length;
    this.#displacements = new Series(reader, frameCount, 3 * this.#surface.vertices.length);
    this.#colours = new Series(reader, frameCount, 3 * this.count);
    for (let row = REST.scales; row < this.#rest.length; row += REST.length) {
      for (let axis = 0; axis < 3; axis++) this.#rest[row + axis] = Math.exp(this.#rest[row + axis]);
    }
  }

  /** Writes its splats at a moment, which is given as a `linear` and a `cubic` stencil. */
  pose({ linear, cubic }, splats) {
    this.#surface.pose(this.#skeleton.bones(cubic), this.#displacements.at(cubic));
    const colours = this.#colours.at(linear);
    const anchors = this.#anchors;
    const rest = this.#rest;
    const centre = new Vector3();
    const quaternion = new Quaternion();
    for (let n = 0, row = 0, splat = 0; n < this.count; n++, row += REST.length, splat += SPLAT.length) {
      const [a, b, c] = this.#surface.faces[anchors[3 * n]];
      const v = anchors[3 * n + 1];
      const w = anchors[3 * n + 2];
      const u = 1 - v - w;
      const { turn } = u >= v && u >= w ? a : v >= w ? b : c;
      const stretch = u * a.stretch + v * b.stretch + w * c.stretch;

      centre.fromArray(rest, row + REST.offset).applyQuaternion(turn);
      centre.addScaledVector(a.place, u).addScaledVector(b.place, v).addScaledVector(c.place, w);
      centre.toArray(splats, splat + SPLAT.centre);
      quaternion.fromArray(rest, row + REST.quaternion).premultiply(turn).toArray(splats, splat + SPLAT.quaternion);
      splats[splat + SPLAT.opacity] = rest[row + REST.opacity];
      for (let k = 0; k < 3; k++) {
        splats[splat + SPLAT.scales + k] = stretch * rest[row + REST.scales + k];
        splats[splat + SPLAT.colour + k] = rest[row + REST.colour + k] + colours[k * this.count + n];
      }
    }
  }
}
