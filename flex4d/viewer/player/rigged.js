// An actor's avatars. They have few enough Gaussians for the CPU to pose.

import { Avatar, SPLAT } from "./avatar.js";
import { Corrections } from "./corrections.js";
import { floatTexels, Layer, texel } from "./layer.js";
import { stencil } from "./series.js";

const TEXELS = SPLAT.length / 4;
// As in flex4d/viewer/skinned.py.
const OPPONENT_TO_RGB = "mat3(vec3(1, 1, 1) / sqrt(3.0), vec3(1, 0, -1) / sqrt(2.0), vec3(-1, 2, -1) / sqrt(6.0))";

function shader({ index, splats }, splat) {
  const field = (name) => texel(splats, `${TEXELS} * ${index} + ${SPLAT[name] / 4}`);
  return [
    `${splat}.center = ${field("centre")}.xyz;`,
    `${splat}.scales = ${field("scales")}.xyz;`,
    `${splat}.quaternion = normalize(${field("quaternion")});`,
    `${splat}.rgba = clamp(vec4(${OPPONENT_TO_RGB} * ${field("colour")}.xyz, ${field("centre")}.w), 0.0, 1.0);`,
  ];
}

export class RiggedLayer extends Layer {
  #times;
  #avatars;
  #corrections;

  constructor(reader) {
    const { times, avatars: length, corrected } = reader.header();
    const avatars = Array.from({ length }, () => new Avatar(reader, times.length));
    const count = avatars.reduce((sum, avatar) => sum + avatar.count, 0);
    super({ splats: floatTexels(TEXELS * count) }, shader);
    this.#times = times;
    this.#avatars = avatars;
    this.#corrections = corrected ? new Corrections(reader, times.length, count) : null;
  }

  pose(time, eye) {
    const texture = this.uniforms.splats.value;
    const moment = { linear: stencil(this.#times, time, 2), cubic: stencil(this.#times, time, 4) };
    let count = 0;
    for (const avatar of this.#avatars) {
      avatar.pose(moment, texture.image.data.subarray(SPLAT.length * count));
      count += avatar.count;
    }
    this.#corrections?.apply(moment.linear, eye, texture.image.data);
    texture.needsUpdate = true;
    this.numSplats = count;
    this.updateMappingVersion();
  }
}
