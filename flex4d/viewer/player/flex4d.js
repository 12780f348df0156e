// flex4d's actors in a three.js scene. The import map or bundler must supply "three" and "@sparkjsdev/spark".
//
//   const actor = await loadActor("dancer/", { renderer });
//   scene.add(new SplatRenderer({ renderer }), actor);
//   actor.play();

import { SplatGenerator } from "@sparkjsdev/spark";
import * as THREE from "three";
import { decodeActor } from "./actor.js";
import { fetchClip } from "./clip.js";
import { Clock } from "./clock.js";
import { fileError } from "./download.js";

export { SplatRenderer } from "./splat-renderer.js";

/**
 * Loads an actor, paused at its first frame. Errors name the file, the cause and the fix.
 *
 * @param {string | URL} folder The address of a folder that `flex4d export --format web` wrote.
 * @param {object} options
 * @param {THREE.WebGLRenderer} options.renderer
 * @param {(progress: {loaded: number, total?: number}) => void} [options.onProgress] In bytes.
 * @param {AbortSignal} [options.signal] Cancels the download.
 * @returns {Promise<Actor>}
 */
export async function loadActor(folder, { renderer, onProgress, signal } = {}) {
  if (!renderer?.isWebGLRenderer)
    throw new TypeError("Give your WebGLRenderer, as in loadActor(folder, { renderer }).");
  return new Actor(await fetchClip(folder, { onProgress, signal }), renderer);
}

function decode({ url, inflated }, renderer) {
  let body;
  try {
    body = decodeActor(inflated);
  } catch (error) {
    throw fileError(url, `cannot be read. ${error.message}`, error);
  }
  if (body.textureHeight > renderer.capabilities.maxTextureSize) {
    throw fileError(url, "is too long for this device. Export a part of it, with --start and --end.");
  }
  return body;
}

/**
 * An Object3D in metres, with +Y up and its front towards +Z. It keeps its own time, and Spark poses it in each render.
 * Get one from {@link loadActor}.
 */
export class Actor extends SplatGenerator {
  #body;
  #clock;
  #canvas;
  #pose = null;

  constructor(clip, renderer) {
    super({ update: ({ viewToWorld }) => this.#update(viewToWorld) });
    const { times, fps } = clip.settings;
    /** The times of the filmed frames, in seconds. @type {number[]} */
    this.times = times;
    this.#clock = new Clock(times[0], times.at(-1), fps);
    this.#body = decode(clip, renderer);
    this.#body.rotation.x = -Math.PI / 2; // the file has +Z up
    this.add(this.#body);
    this.#canvas = renderer.domElement;
    this.#canvas.addEventListener("webglcontextrestored", this.#restore);
  }

  /** Seconds into the clip. Set it to seek; it stays between the first and last of `times`. @type {number} */
  get time() {
    return this.#clock.time;
  }

  set time(seconds) {
    this.#clock.time = seconds;
  }

  /** 1 is as filmed. @type {number} */
  get speed() {
    return this.#clock.speed;
  }

  set speed(speed) {
    this.#clock.speed = speed;
  }

  /** Whether it starts again at its end, as it does by default. Otherwise it stops there. @type {boolean} */
  get loop() {
    return this.#clock.loop;
  }

  set loop(loop) {
    this.#clock.loop = loop;
  }

  /** @type {boolean} */
  get playing() {
    return this.#clock.playing;
  }

  /** The time of the pose that Spark last took, which it shows once it is sorted. @type {number | undefined} */
  get posedTime() {
    return this.#pose?.time;
  }

  /** Plays on from `time`, or from the start if it has run to its end. */
  play() {
    this.#clock.play();
  }

  pause() {
    this.#clock.pause();
  }

  /** Takes it out of its scene, and frees its graphics memory. */
  dispose() {
    this.#canvas.removeEventListener("webglcontextrestored", this.#restore);
    this.removeFromParent();
    this.#body.dispose();
    super.dispose?.(); // three.js has it from r186
  }

  /** A new pose costs a sort, so one is made only when the time, the eye or the place has changed. */
  #update(viewToWorld) {
    if (!this.visible) return;
    this.updateWorldMatrix(true, true);
    const { time, matrixWorld } = this;
    const eye = this.#body.worldToLocal(new THREE.Vector3().setFromMatrixPosition(viewToWorld));
    const before = this.#pose;
    if (time === before?.time && eye.equals(before.eye) && matrixWorld.equals(before.matrixWorld)) return;
    this.#pose = { time, eye, matrixWorld: matrixWorld.clone() };
    this.#body.pose(time, eye);
  }

  #restore = () => {
    this.#body.restore();
    this.#pose = null;
  };
}
