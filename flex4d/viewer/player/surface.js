// An avatar's skinned mesh, posed as in flex4d/bodies/skinning.py and flex4d/avatar/binding.py.

import { MathUtils, Matrix4, Quaternion, Triangle, Vector3, Vector4 } from "three";
import { blendVectors } from "./series.js";

const MOST_STRETCH = 2;
const ONE = new Vector3(1, 1, 1);

const list = (length, make) => Array.from({ length }, (_, n) => make(n));

/** Adds a quaternion to a sum (a Vector4). As q and -q are one rotation, it takes the one nearer to `main`. */
const addTurn = (sum, turn, weight, main) => sum.addScaledVector(turn, turn.dot(main) < 0 ? -weight : weight);

export class Skeleton {
  #parents;
  #joints;
  #pelvis;
  #rotations;

  constructor(reader) {
    const { parents, joints } = reader.header();
    this.#parents = parents;
    this.#joints = joints.map((joint) => new Vector3(...joint));
    this.#pelvis = reader.table().read();
    this.#rotations = reader.table().read();
  }

  #local(joint, frames) {
    const first = (joint * this.#pelvis.length) / 3;
    const turns = frames.map(([frame]) => new Quaternion().fromArray(this.#rotations, 4 * (first + frame)));
    const sum = new Vector4(0, 0, 0, 0);
    frames.forEach(([, weight], n) => addTurn(sum, turns[n], weight, turns[turns.length >> 1]));
    return new Quaternion().copy(sum.normalize());
  }

  /** Each bone's `turn` and `matrix` away from rest, at a stencil. */
  bones(frames) {
    const bones = [];
    this.#joints.forEach((rest, joint) => {
      const parent = bones[this.#parents[joint]];
      const turn = this.#local(joint, frames);
      if (parent) turn.premultiply(parent.turn);
      const place = parent ? rest.clone().applyMatrix4(parent.matrix) : blendVectors(frames, this.#pelvis);
      bones.push({ turn, matrix: new Matrix4().compose(place.sub(rest.clone().applyQuaternion(turn)), turn, ONE) });
    });
    return bones;
  }
}

export class Surface {
  constructor(reader) {
    const places = reader.table().read();
    /** Each has its `place`, `turn` and `stretch` in the latest pose. */
    this.vertices = list(places.length / 3, (n) => {
      const rest = new Vector3().fromArray(places, 3 * n);
      return { rest, influences: [], place: rest.clone(), turn: new Quaternion(), stretch: 1, area: 0, restArea: 0 };
    });

    const steps = reader.table().read();
    this.faces = list(steps.length / 3, (n) => {
      const [a, b, c] = steps.subarray(3 * n, 3 * n + 3);
      return [this.vertices[a], this.vertices[a + b], this.vertices[a + b + c]];
    });

    const weights = reader.table().read();
    for (let n = 0; n < weights.length; n += 3) {
      this.vertices[weights[n]].influences.push({ joint: weights[n + 1], weight: weights[n + 2] });
    }
    this.#measure();
    for (const vertex of this.vertices) {
      const total = vertex.influences.reduce((sum, { weight }) => sum + weight, 0);
      for (const influence of vertex.influences) influence.weight /= total;
      vertex.influences.sort((a, b) => b.weight - a.weight);
      vertex.restArea = vertex.area + 1e-9;
    }
  }

  #measure() {
    const triangle = new Triangle();
    for (const vertex of this.vertices) vertex.area = 0;
    for (const face of this.faces) {
      const share = triangle.set(face[0].place, face[1].place, face[2].place).getArea() / 3;
      for (const corner of face) corner.area += share;
    }
  }

  /** `displacements` are at rest: every x, then every y, then every z. */
  pose(bones, displacements) {
    const count = this.vertices.length;
    const displaced = new Vector3();
    const moved = new Vector3();
    const sum = new Vector4();
    this.vertices.forEach(({ rest, influences, place, turn }, n) => {
      displaced.set(displacements[n], displacements[count + n], displacements[2 * count + n]).add(rest);
      place.set(0, 0, 0);
      sum.set(0, 0, 0, 0);
      for (const { joint, weight } of influences) {
        place.addScaledVector(moved.copy(displaced).applyMatrix4(bones[joint].matrix), weight);
        addTurn(sum, bones[joint].turn, weight, bones[influences[0].joint].turn);
      }
      turn.copy(sum.normalize());
    });
    this.#measure();
    for (const vertex of this.vertices) {
      vertex.stretch = MathUtils.clamp(Math.sqrt(vertex.area / vertex.restArea), 1, MOST_STRETCH);
    }
  }
}
