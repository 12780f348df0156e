// FreeTimeGS Gaussians as a Spark generator: the GPU moves, fades and shades those that are alive.

import { dyno, SplatGenerator } from "@sparkjsdev/spark";
import * as THREE from "three";
import { WIDTH } from "./compact.js";

// The real spherical harmonics after the constant one, as in flex4d/splats/harmonics.py.
const HARMONICS = [
  "-0.4886025 * y", "0.4886025 * z", "-0.4886025 * x",
  "1.0925484 * x * y", "-1.0925484 * y * z", "0.3153916 * (3.0 * z * z - 1.0)", "-1.0925484 * x * z",
  "0.5462742 * (x * x - y * y)",
  "-0.5900436 * y * (3.0 * x * x - y * y)", "2.8906114 * x * y * z", "-0.4570458 * y * (5.0 * z * z - 1.0)",
  "0.3731763 * z * (5.0 * z * z - 3.0)", "-0.4570458 * x * (5.0 * z * z - 1.0)", "1.4453057 * z * (x * x - y * y)",
  "-0.5900436 * x * (x * x - 3.0 * y * y)",
];

function shader({ stride, coefficients }, { index, alive, rows, time, eye }, splat) {
  const place = (texel) => `ivec2((${texel}) % ${WIDTH}, (${texel}) / ${WIDTH})`;
  const texels = Array.from({ length: stride / 4 }, (_, n) => `vec4 t${n} = texelFetch(${rows}, ${place(`row + ${n}`)}, 0);`);
  const number = (n) => `t${n >> 2}[${n & 3}]`;
  const terms = ["0.2820948", ...HARMONICS]
    .slice(0, coefficients)
    .map((basis, k) => `(${basis}) * vec3(${[0, 1, 2].map((channel) => number(16 + 3 * k + channel))})`);
  return [
    `int row = int(texelFetch(${alive}, ${place(index)}, 0).r) * ${stride / 4};`,
    ...texels,
    `float age = ${time} - t0.w, fade = age / t1.w;`,
    `${splat}.center = t0.xyz + age * t1.xyz;`,
    `vec3 ray = normalize(${splat}.center - ${eye});`,
    "float x = ray.x, y = ray.y, z = ray.z;",
    `${splat}.rgba = vec4(max(0.5 + ${terms.join(" + ")}, 0.0), t2.w * exp(-0.5 * fade * fade));`,
    `${splat}.scales = t2.xyz;`,
    `${splat}.quaternion = normalize(t3.yzwx);`,
    `${splat}.flags = GSPLAT_FLAG_ACTIVE;`,
    `${splat}.index = ${index};`,
  ];
}

function texture(data, channels, format, type) {
  const result = new THREE.DataTexture(data, WIDTH, data.length / channels / WIDTH, format, type);
  result.needsUpdate = true;
  return result;
}

export class Actor extends SplatGenerator {
  constructor(gaussians) {
    super({});
    this.gaussians = gaussians;
    this.uniforms = {
      rows: dyno.dynoSampler2D(texture(gaussians.rows, 4, THREE.RGBAFormat, THREE.FloatType)),
      alive: dyno.dynoUsampler2D(this.aliveTexture(0)),
      time: dyno.dynoFloat(0),
      eye: dyno.dynoVec3(new THREE.Vector3()),
    };
    this.generator = dyno.dynoBlock({ index: "int" }, { gsplat: dyno.Gsplat }, ({ index }) => {
      const evaluate = new dyno.Dyno({
        inTypes: { index: "int", rows: "sampler2D", alive: "usampler2D", time: "float", eye: "vec3" },
        outTypes: { gsplat: dyno.Gsplat },
        inputs: { index, ...this.uniforms },
        globals: () => [dyno.defineGsplat],
        statements: ({ inputs, outputs }) => shader(gaussians, inputs, outputs.gsplat),
      });
      return { gsplat: evaluate.outputs.gsplat };
    });
  }

  aliveTexture(count) {
    const indices = new Uint32Array((Math.floor((1.5 * count) / WIDTH) + 1) * WIDTH);
    return texture(indices, 1, THREE.RedIntegerFormat, THREE.UnsignedIntType);
  }

  /** Pose the actor. Spark goes on drawing the pose before until this one is sorted, so nothing flickers. */
  pose(time, eye) {
    const { count, births, deaths } = this.gaussians, { alive } = this.uniforms;
    const indices = alive.value.image.data;
    let found = 0;
    for (let i = 0; i < count; i++) if (births[i] <= time && time <= deaths[i]) indices[found++] = i;
    if (found > indices.length) {
      alive.value.dispose();
      alive.value = this.aliveTexture(found);
      return this.pose(time, eye);
    }
    alive.value.needsUpdate = true;
    this.uniforms.time.value = time;
    this.uniforms.eye.value.copy(eye);
    this.numSplats = found;
    this.updateMappingVersion();
  }
}
