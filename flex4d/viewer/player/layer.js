// Splats that a shader makes from textures, placed by the object's matrixWorld.

import { dyno, SplatGenerator, SplatTransformer } from "@sparkjsdev/spark";
import * as THREE from "three";

const WIDTH = 4096; // texels in a row of a texture

const height = (texels) => Math.max(Math.ceil(texels / WIDTH), 1);

/** A uniform that holds at least this many texels of four floats. */
export function floatTexels(texels) {
  const data = new Float32Array(4 * WIDTH * height(texels));
  return dyno.dynoSampler2D(new THREE.DataTexture(data, WIDTH, height(texels), THREE.RGBAFormat, THREE.FloatType));
}

/** A texture of at least this many integers. */
export function indexTexture(count) {
  const data = new Uint32Array(WIDTH * height(count));
  return new THREE.DataTexture(data, WIDTH, height(count), THREE.RedIntegerFormat, THREE.UnsignedIntType);
}

/** GLSL that reads a texel by its number. */
export const texel = (sampler, index) => `texelFetch(${sampler}, ivec2((${index}) % ${WIDTH}, (${index}) / ${WIDTH}), 0)`;

export class Layer extends SplatGenerator {
  /** `shader(inputs, splat)` gives the lines of GLSL that set a splat, from its `index` and the uniforms. */
  constructor(uniforms, shader) {
    const placement = new SplatTransformer();
    super({ update: ({ object }) => placement.update(object) && object.updateVersion() });
    this.uniforms = uniforms;
    const types = Object.fromEntries(Object.entries(uniforms).map(([name, { type }]) => [name, type]));
    this.generator = dyno.dynoBlock({ index: "int" }, { gsplat: dyno.Gsplat }, ({ index }) => {
      const evaluate = new dyno.Dyno({
        inTypes: { index: "int", ...types },
        outTypes: { gsplat: dyno.Gsplat },
        inputs: { index, ...uniforms },
        globals: () => [dyno.defineGsplat],
        statements: ({ inputs, outputs: { gsplat } }) => [
          ...shader(inputs, gsplat),
          `${gsplat}.flags = GSPLAT_FLAG_ACTIVE;`,
          `${gsplat}.index = ${inputs.index};`,
        ],
      });
      return { gsplat: placement.applyGsplat(evaluate.outputs.gsplat) };
    });
    this.restore();
  }

  get textures() {
    return Object.values(this.uniforms).map(({ value }) => value).filter((value) => value.isTexture);
  }

  restore() {
    for (const texture of this.textures) texture.needsUpdate = true;
    this.updateMappingVersion();
  }

  dispose() {
    for (const texture of this.textures) texture.dispose();
  }
}
