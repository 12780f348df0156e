// actor.f4d as a three.js object. Its own space is flex4d's world, in metres with +Z up.

import * as THREE from "three";
import { Reader } from "./compact.js";
import { FreeTimeLayer } from "./freetime.js";
import { RiggedLayer } from "./rigged.js";

const VERSION = 2;

class Actor extends THREE.Group {
  #layers;

  constructor(layers) {
    super();
    this.#layers = layers;
    this.add(...layers);
  }

  /** Rows in the tallest texture, to check against the renderer's maxTextureSize. */
  get textureHeight() {
    return Math.max(...this.#layers.flatMap((layer) => layer.textures).map(({ image }) => image.height));
  }

  /** `eye` is in the actor's own space. Spark draws the pose before until this one is sorted, so nothing flickers. */
  pose(time, eye) {
    for (const layer of this.#layers) layer.pose(time, eye);
  }

  /** Uploads everything again, after the WebGL context was lost. */
  restore() {
    for (const layer of this.#layers) layer.restore();
  }

  dispose() {
    for (const layer of this.#layers) layer.dispose();
  }
}

/** The actor in the inflated bytes (an ArrayBuffer) of actor.f4d. */
export function decodeActor(inflated) {
  const reader = new Reader(inflated);
  const header = reader.header();
  if (header.format !== "flex4d") throw new Error("It is not a flex4d actor. Export it again.");
  if (header.version !== VERSION) {
    const which = header.version > VERSION ? "A newer" : "An older";
    throw new Error(`${which} flex4d exported it. Use the player that came with it.`);
  }
  const layers = [new FreeTimeLayer(reader)];
  if (header.rigged) layers.push(new RiggedLayer(reader));
  return new Actor(layers);
}
