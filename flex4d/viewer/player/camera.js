// The visitor's camera, in flex4d's world: metres, with +Z up.

import * as THREE from "three";
import { OrbitControls } from "three/addons/controls/OrbitControls.js";

// In distances from which the actor fills the picture.
const NEAREST_ZOOM = 0.1;
const FARTHEST_ZOOM = 5;
const NEAR_PLANE = 1 / 300;
const FAR_PLANE = 1e4;

const MARGIN = 1.05; // around the actor, in the first view
const LEAST_FREE = 0.5; // of the height: a bar that covers more may hide the actor

const vector = (values) => new THREE.Vector3(...values);
const distanceOf = ({ eye, target }) => vector(eye).distanceTo(vector(target));

/** Orbits, zooms and follows. It fires "change" at any movement, and "moved" at one that the visitor made. */
export class OrbitCamera extends THREE.EventDispatcher {
  camera = new THREE.PerspectiveCamera();
  #orbit;
  #settings;
  #asked; // by the address, until a reset
  #path; // of the actor's middle, while the camera follows it
  #time;
  #isHome;
  #window = { width: 1, height: 1, covered: 0 };

  constructor(canvas, settings, address) {
    super();
    this.#settings = settings;
    this.#time = address.time ?? settings.times[0];
    this.camera.up.set(0, 0, 1);
    this.#orbit = new OrbitControls(this.camera, canvas);
    this.#orbit.zoomToCursor = true;
    this.#take(address);
    this.#orbit.addEventListener("change", () => this.dispatchEvent({ type: "change" }));
    this.#watchVisitor();
  }

  /** Goes back to the export's own view. */
  reset() {
    this.#take({});
    this.dispatchEvent({ type: "moved" });
  }

  /** `covered` is the height of the bar at the bottom. All three are in CSS pixels. */
  resize(width, height, covered) {
    this.#window = { width, height, covered: Math.min(covered, (1 - LEAST_FREE) * height) };
    this.camera.aspect = width / height;
    this.camera.zoom = Math.min(this.camera.aspect, 1); // the field of view spans the shorter side
    this.camera.updateProjectionMatrix();
    if (this.#isHome) this.#place(this.#home());
  }

  /** Moves with the actor to this moment. */
  follow(time) {
    const travel = this.#travel(this.#time, time);
    this.#time = time;
    if (travel.length() === 0) return;
    this.camera.position.add(travel);
    this.#orbit.target.add(travel);
    this.dispatchEvent({ type: "change" });
  }

  /** The parameters that give this view in an address that starts at `time`. The home view needs none. */
  shot(time) {
    const { fov, follow } = this.#asked;
    if (this.#isHome) return { eye: undefined, target: undefined, fov, follow };
    const travel = this.#travel(this.#time, time);
    return {
      eye: this.camera.position.clone().add(travel).toArray(),
      target: this.#orbit.target.clone().add(travel).toArray(),
      fov,
      follow: this.#path ? true : undefined,
    };
  }

  /** A camera that the address places stays there, unless it is also asked to follow. */
  #take(asked) {
    const { times, following, eye, target, fov } = this.#settings;
    const view = { eye: asked.eye ?? eye, target: asked.target ?? target };
    this.#asked = asked;
    this.#isHome = !(asked.eye || asked.target) || distanceOf(view) === 0;
    const follows = following && (asked.follow ?? this.#isHome);
    this.#path = follows ? new THREE.LinearInterpolant(times, following.path.flat(), 3) : null;
    const closeDistance = distanceOf(following ?? this.#settings);
    this.camera.fov = asked.fov ?? fov;
    this.camera.near = NEAR_PLANE * closeDistance;
    this.camera.far = FAR_PLANE * closeDistance;
    this.camera.updateProjectionMatrix();
    this.#place(this.#isHome ? this.#home() : view);
  }

  /** The export's view, drawn back and lowered until the actor is clear of the bar. */
  #home() {
    const { width, height, covered } = this.#window;
    const { times, following, fov } = this.#settings;
    const view = this.#path ? following : this.#settings;
    const side = Math.min(width, height);
    const scale = (MARGIN * side) / Math.min(width, height - covered);
    const toEye = vector(view.eye).sub(vector(view.target)).multiplyScalar(scale);
    const metresPerPixel = (2 * toEye.length() * Math.tan(THREE.MathUtils.degToRad(fov / 2))) / side;
    const target = vector(view.target).add(this.#travel(times[0], this.#time));
    target.z -= (metresPerPixel * covered) / 2;
    return { eye: toEye.add(target).toArray(), target: target.toArray() };
  }

  /** The limits of the zoom are widened to hold the view, so that an address may ask for any. */
  #place(view) {
    const settings = this.#settings;
    this.#orbit.minDistance = Math.min(NEAREST_ZOOM * distanceOf(settings.following ?? settings), distanceOf(view));
    this.#orbit.maxDistance = Math.max(FARTHEST_ZOOM * distanceOf(settings), distanceOf(view));
    this.camera.position.fromArray(view.eye);
    this.#orbit.target.fromArray(view.target);
    this.#orbit.update();
    this.dispatchEvent({ type: "change" });
  }

  #travel(from, to) {
    if (!this.#path) return new THREE.Vector3();
    return vector(this.#path.evaluate(to)).sub(vector(this.#path.evaluate(from)));
  }

  #watchVisitor() {
    const onChange = () => {
      this.#isHome = false;
      this.dispatchEvent({ type: "moved" });
    };
    this.#orbit.addEventListener("start", () => this.#orbit.addEventListener("change", onChange));
    this.#orbit.addEventListener("end", () => this.#orbit.removeEventListener("change", onChange));
  }
}
