// Spark's renderer, set up for flex4d's actors.

import { SparkRenderer } from "@sparkjsdev/spark";

// As the fit drew them: a plain blur of 0.3 square pixels, sorted along the camera's axis, at full precision.
const AS_FITTED = {
  preBlurAmount: 0.3,
  blurAmount: 0,
  sortRadial: false,
  minAlpha: 1 / 255,
  maxStdDev: 3.1,
  accumExtSplats: true,
};

/** Draws all the actors and other splats in its scene. It is a SparkRenderer that also survives a lost context. */
export class SplatRenderer extends SparkRenderer {
  /** @param {import("@sparkjsdev/spark").SparkRendererOptions} options Only `renderer` is required. */
  constructor(options) {
    super({ ...AS_FITTED, ...options });
    this.renderer.domElement.addEventListener("webglcontextrestored", this.#restore);
  }

  /** Spark would wait for ever for the sort that the loss broke off. */
  #restore = () => {
    this.sorting = false;
    this.orderingTexture = null;
    this.sortedDir.setScalar(0); // so that the view counts as changed
    this.clearSplats();
  };

  /** Spark's handler for a sort that fails. One that fails with the context is no error. */
  dropErrorIfDisposed(error) {
    if (!this.renderer.getContext().isContextLost()) super.dropErrorIfDisposed(error);
  }

  dispose() {
    this.renderer.domElement.removeEventListener("webglcontextrestored", this.#restore);
    super.dispose();
  }
}
