// FreeTimeGS Gaussians: the GPU moves, fades and shades those that are alive.

import { dyno } from "@sparkjsdev/spark";
import * as THREE from "three";
import { floatTexels, indexTexture, Layer, texel } from "./layer.js";

const FAINTEST = 1 / 255;
const HEADROOM = 1.5; // of the list of those alive, when it has to grow

// The real spherical harmonics after the constant one, as in flex4d/splats/harmonics.py.
const HARMONICS = [
  "-0.4886025 * y", "0.4886025 * z", "-0.4886025 * x",
  "1.0925484 * x * y", "-1.0925484 * y * z", "0.3153916 * (3.0 * z * z - 1.0)", "-1.0925484 * x * z",
  "0.5462742 * (x * x - y * y)",
  "-0.5900436 * y * (3.0 * x * x - y * y)", "2.8906114 * x * y * z", "-0.4570458 * y * (5.0 * z * z - 1.0)",
  "0.3731763 * z * (5.0 * z * z - 3.0)", "-0.4570458 * x * (5.0 * z * z - 1.0)", "1.4453057 * z * (x * x - y * y)",
  "-0.5900436 * x * (x * x - 3.0 * y * y)",
];

/** A row is: position, time; velocity, duration; scales, opacity; quaternion wxyz; then RGB for each harmonic. */
function shader(texelsPerRow, coefficients, { index, alive, rows, time, eye }, splat) {
  const number = (n) => `t${n >> 2}[${n & 3}]`;
  const terms = ["0.2820948", ...HARMONICS]
    .slice(0, coefficients)
    .map((basis, k) => `(${basis}) * vec3(${[0, 1, 2].map((channel) => number(16 + 3 * k + channel))})`);
  return [
    `int row = int(${texel(alive, index)}.r) * ${texelsPerRow};`,
    ...Array.from({ length: texelsPerRow }, (_, n) => `vec4 t${n} = ${texel(rows, `row + ${n}`)};`),
    `float age = ${time} - t0.w, fade = age / t1.w;`,
    `${splat}.center = t0.xyz + age * t1.xyz;`,
    `vec3 ray = normalize(${splat}.center - ${eye});`,
    "float x = ray.x, y = ray.y, z = ray.z;",
    `${splat}.rgba = vec4(max(0.5 + ${terms.join(" + ")}, 0.0), t2.w * exp(-0.5 * fade * fade));`,
    `${splat}.scales = t2.xyz;`,
    `${splat}.quaternion = normalize(t3.yzwx);`,
  ];
}

export class FreeTimeLayer extends Layer {
  #births;
  #deaths;

  constructor(reader) {
    const { count, coefficients } = reader.header();
    const texelsPerRow = 4 + Math.ceil((3 * coefficients) / 4);
    const uniforms = {
      rows: floatTexels(count * texelsPerRow),
      alive: dyno.dynoUsampler2D(indexTexture(0)),
      time: dyno.dynoFloat(0),
      eye: dyno.dynoVec3(new THREE.Vector3()),
    };
    super(uniforms, (inputs, splat) => shader(texelsPerRow, coefficients, inputs, splat));

    const rows = uniforms.rows.value.image.data;
    const stride = 4 * texelsPerRow;
    for (let first = 0; first < count; ) {
      const table = reader.table();
      table.readInto(rows, stride, first);
      first += table.count;
    }
    this.#births = new Float32Array(count);
    this.#deaths = new Float32Array(count);
    for (let i = 0, row = 0; i < count; i++, row += stride) {
      const duration = (rows[row + 7] = Math.exp(rows[row + 7]));
      const opacity = (rows[row + 11] **= 2);
      for (let axis = 0; axis < 3; axis++) {
        rows[row + 4 + axis] /= duration;
        rows[row + 8 + axis] = Math.exp(rows[row + 8 + axis]);
      }
      const halfLife = duration * Math.sqrt(2 * Math.log(opacity / FAINTEST));
      this.#births[i] = rows[row + 3] - halfLife;
      this.#deaths[i] = rows[row + 3] + halfLife;
    }
  }

  pose(time, eye) {
    const { alive } = this.uniforms;
    const indices = alive.value.image.data;
    const births = this.#births;
    const deaths = this.#deaths;
    let found = 0;
    for (let i = 0; i < births.length; i++) if (births[i] <= time && time <= deaths[i]) indices[found++] = i;
    if (found > indices.length) {
      alive.value.dispose();
      alive.value = indexTexture(HEADROOM * found);
      return this.pose(time, eye);
    }
    alive.value.needsUpdate = true;
    this.uniforms.time.value = time;
    this.uniforms.eye.value.copy(eye);
    this.numSplats = found;
    this.updateMappingVersion();
  }
}
