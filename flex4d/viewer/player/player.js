// The page: a camera, a clock and their controls. The world is flex4d's own, in metres with +Z up.

import { SparkRenderer, SplatMesh } from "@sparkjsdev/spark";
import * as THREE from "three";
import { OrbitControls } from "three/addons/controls/OrbitControls.js";
import { decodeActor } from "./actor.js";

// Spark set to draw as the fit did: a plain blur of 0.3 square pixels, sorted along the camera's axis.
const AS_FITTED = { preBlurAmount: 0.3, blurAmount: 0, sortRadial: false, minAlpha: 1 / 255, maxStdDev: 3.1 };

const element = (id) => document.getElementById(id);
const nextFrame = () => new Promise(requestAnimationFrame);

async function get(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`${name} is missing (${response.status}).`);
  return response;
}

/** The address can set up a shot, as in ?time=1.5&eye=0,-3,1&target=0,0,1&fov=40&background=ffffff&controls=0. */
function withAddress(settings) {
  const query = new URLSearchParams(location.search);
  for (const [name, length] of Object.entries({ time: 1, fov: 1, eye: 3, target: 3, controls: 1 })) {
    const numbers = query.get(name)?.split(",").map(Number);
    if (numbers?.length === length && numbers.every(Number.isFinite)) settings[name] = length > 1 ? numbers : numbers[0];
  }
  if (/^[0-9a-f]{6}$/i.test(query.get("background"))) settings.background = `#${query.get("background")}`;
  return settings;
}

class Clock {
  constructor({ start, end, fps, time }) {
    Object.assign(this, { start, end, fps });
    Object.assign(element("time"), { min: start, max: end });
    this.seek(time ?? start);
    this.play(time === undefined && end > start);
    element("play").onclick = () => this.play(!this.isPlaying);
    element("time").oninput = ({ target }) => this.pauseAt(target.valueAsNumber);
    addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (event.target.matches("select, #background") || event.altKey || event.metaKey) return;
      if (step) this.pauseAt(this.time + step / fps);
      else if (event.key === " " && event.target !== element("play")) this.play(!this.isPlaying);
      else return;
      event.preventDefault();
    });
  }

  play(isPlaying) {
    this.isPlaying = isPlaying;
    element("play").textContent = isPlaying ? "Pause" : "Play";
  }

  pauseAt(time) {
    this.play(false);
    this.seek(time);
  }

  seek(position) {
    this.position = position;
    this.time = THREE.MathUtils.clamp(position, this.start, this.end);
    element("time").value = this.time;
    element("clock").textContent = `${this.time.toFixed(2)} s`;
  }

  /** The last filmed moment lasts for a frame, like the others, before the loop starts again. */
  advance(seconds) {
    const length = this.end - this.start + 1 / this.fps;
    if (this.isPlaying) this.seek(this.start + ((this.position - this.start + seconds * element("speed").value) % length));
  }
}

export async function start() {
  const [settings, actor] = await Promise.all([
    get("player.json").then((response) => response.json()).then(withAddress),
    get("actor.f4d").then(({ body }) => new Response(body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer()).then(decodeActor),
  ]);
  const canvas = document.querySelector("canvas");
  const renderer = new THREE.WebGLRenderer({ canvas, antialias: false });
  if (actor.textureHeight > renderer.capabilities.maxTextureSize) {
    throw new Error("it is too long for this device. Export a part of it, with --start and --end.");
  }
  let needsDrawing = true, needsPosing = true;
  const redraw = () => (needsDrawing = true);

  const spark = new SparkRenderer({ renderer, autoUpdate: false, accumExtSplats: true, enableLod: false, ...AS_FITTED });
  const world = new THREE.Scene().add(spark, actor);
  if (settings.scene) {
    const scene = new SplatMesh({ url: settings.scene, extSplats: true });
    scene.rotation.x = -Math.PI / 2; // the file has −Y up
    world.add(await scene.initialized);
  }

  const distance = new THREE.Vector3(...settings.eye).distanceTo(new THREE.Vector3(...settings.target));
  const camera = new THREE.PerspectiveCamera(settings.fov, 1, distance / 300, distance * 1e4);
  camera.up.set(0, 0, 1);
  camera.position.set(...settings.eye);
  const orbit = new OrbitControls(camera, canvas);
  orbit.target.set(...settings.target);
  orbit.update();
  orbit.addEventListener("change", () => (needsDrawing = needsPosing = true));

  new ResizeObserver(() => {
    renderer.setPixelRatio(Math.min(devicePixelRatio, 2));
    renderer.setSize(canvas.clientWidth, canvas.clientHeight, false);
    camera.aspect = canvas.clientWidth / canvas.clientHeight;
    camera.zoom = Math.min(camera.aspect, 1); // the field of view spans the shorter side
    camera.updateProjectionMatrix();
    redraw();
  }).observe(canvas);

  const backdrop = Object.assign(element("background"), { value: settings.background });
  backdrop.oninput = () => redraw(renderer.setClearColor(backdrop.value));
  backdrop.oninput();

  const clock = new Clock(settings);
  let posed, before;
  renderer.setAnimationLoop((now) => {
    clock.advance(Math.min(now - (before ?? now), 1000) / 1000);
    before = now;
    if (!needsDrawing || posed === undefined) return;
    needsDrawing = false;
    renderer.render(world, camera);
    canvas.dataset.time = posed; // what is on the screen, for pages and tests that wait for it
  });
  element("controls").hidden = settings.controls === 0;
  element("controls").classList.toggle("still", settings.end === settings.start);

  // Posing waits for each sort, while drawing follows the camera at the display's rate.
  for (;;) {
    const { time } = clock;
    if (time === posed && !needsPosing) {
      await nextFrame();
      continue;
    }
    needsPosing = false;
    actor.pose(time, camera.position);
    world.updateMatrixWorld();
    await spark.update({ scene: world, camera });
    renderer.initTexture(spark.orderingTexture); // Spark loses the next order if this one has not reached the GPU
    posed = time;
    element("status").hidden = true;
    redraw();
    if (clock.time === time) await nextFrame();
  }
}
