// Drawing the page's canvas, only when something has changed. The world is flex4d's own, in metres with +Z up.

import * as THREE from "three";
import { SplatRenderer } from "./flex4d.js";
import { hideStatus, showNotice } from "./status.js";

const MAX_PIXEL_RATIO = 2;
const RESTORE_DELAY_MS = 2000; // for the browser to give a lost context back by itself
const MAX_RESTORES = 3; // that the page asks for: pages that each want the last context would take turns for ever

const nextFrame = () => new Promise(requestAnimationFrame);

export class Stage {
  world = new THREE.Scene();
  #renderer;
  #splats;
  #view;
  #shownTime; // undefined until a pose is sorted
  #needsDrawing = false;
  #needsSorting = true;
  #losses = 0; // of the WebGL context

  constructor(renderer, view) {
    this.#renderer = renderer;
    this.#view = view;
    this.#splats = new SplatRenderer({ renderer, autoUpdate: false, enableLod: false });
    this.world.add(this.#splats);
    view.addEventListener("change", () => {
      this.#needsDrawing = true;
      this.#needsSorting = true;
    });
    this.#watchContext();
    renderer.setAnimationLoop(() => this.#draw());
  }

  set background(colour) {
    this.world.background = new THREE.Color(colour);
    this.#needsDrawing = true;
  }

  resize(width, height) {
    this.#renderer.setDrawingBufferSize(width, height, Math.min(devicePixelRatio, MAX_PIXEL_RATIO));
    this.#needsDrawing = true;
    this.#draw(); // a new size clears the canvas
  }

  /** Sorts the actor's present pose, if it is new. Meanwhile the pose before is drawn, at the display's rate. */
  async show(actor) {
    const frame = nextFrame();
    const isDue = this.#needsSorting || actor.time !== this.#shownTime;
    if (isDue && (await this.#sort())) {
      if (this.#shownTime === undefined) hideStatus();
      this.#shownTime = actor.posedTime;
      this.#view.follow(this.#shownTime); // with the pose and not the clock, or the actor would judder
      this.#needsDrawing = true;
    }
    await frame;
  }

  get #isLost() {
    return this.#renderer.getContext().isContextLost();
  }

  /** Whether it succeeded: a lost context breaks it off. */
  async #sort() {
    const losses = this.#losses;
    const isBroken = () => this.#isLost || this.#losses > losses;
    if (isBroken()) return false;
    const { camera } = this.#view;
    this.#needsSorting = false;
    camera.updateMatrixWorld();
    this.world.updateMatrixWorld();
    await this.#splats.update({ scene: this.world, camera }).catch((error) => {
      if (!isBroken()) throw error;
    });
    if (isBroken()) return false;
    // Spark loses the next order if this one has not reached the GPU.
    this.#renderer.initTexture(this.#splats.orderingTexture);
    return true;
  }

  #draw() {
    if (!this.#needsDrawing || this.#shownTime === undefined) return;
    this.#needsDrawing = false;
    this.#renderer.render(this.world, this.#view.camera);
    this.#renderer.domElement.dataset.time = this.#shownTime; // what is on the screen, for pages and tests that wait
  }

  #watchContext() {
    const canvas = this.#renderer.domElement;
    const extension = this.#renderer.getContext().getExtension("WEBGL_lose_context");
    const askBack = () => {
      if (this.#isLost && this.#losses <= MAX_RESTORES) extension?.restoreContext();
    };
    canvas.addEventListener("webglcontextlost", () => {
      this.#losses++;
      this.#shownTime = undefined;
      delete canvas.dataset.time;
      showNotice("The browser took the graphics away. Waiting to get them back…");
      setTimeout(askBack, RESTORE_DELAY_MS);
    });
  }
}
