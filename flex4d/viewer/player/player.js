// The page: an actor from flex4d.js, with a camera, controls and an address that follows them.

import { SplatMesh } from "@sparkjsdev/spark";
import * as THREE from "three";
import { addressOf, addressWriter, readAddress } from "./address.js";
import { OrbitCamera } from "./camera.js";
import { showControls, Transport } from "./controls.js";
import { Actor } from "./flex4d.js";
import { Stage } from "./stage.js";

const canvas = document.querySelector("canvas");
const bar = document.getElementById("controls");
const backdrop = document.getElementById("background");

async function decodeScene(file, fileName) {
  const scene = new SplatMesh({ fileBytes: await file.arrayBuffer(), fileName, extSplats: true });
  scene.rotation.x = -Math.PI / 2; // the file has −Y up
  return scene.initialized.catch((cause) => {
    throw new Error(`${fileName} is cut short or damaged. Upload it again.`, { cause });
  });
}

function fitToWindow(stage, view) {
  function resize() {
    const width = Math.max(canvas.clientWidth, 1);
    const height = Math.max(canvas.clientHeight, 1);
    view.resize(width, height, bar.hidden ? 0 : height - bar.offsetTop);
    stage.resize(width, height);
  }
  resize();
  new ResizeObserver(resize).observe(canvas);
}

/** What the address must hold to open the page as it is now. */
function shotOf(actor, view, settings) {
  const isPaused = !actor.playing && actor.times.length > 1;
  return {
    time: isPaused ? actor.time : undefined,
    speed: actor.speed === 1 ? undefined : actor.speed,
    ...view.shot(isPaused ? actor.time : actor.times[0]),
    background: backdrop.value === settings.background ? undefined : backdrop.value,
  };
}

/** Plays a clip, in the scene of `sceneFile` if there is one, for as long as the page is open. */
export async function play(clip, sceneFile) {
  const { settings } = clip;
  const address = readAddress();
  const renderer = new THREE.WebGLRenderer({ canvas, antialias: false });
  const view = new OrbitCamera(canvas, settings, address);
  const stage = new Stage(renderer, view);

  const actor = new Actor(clip, renderer);
  actor.rotation.x = Math.PI / 2; // this world has +Z up
  actor.time = address.time ?? actor.times[0];
  actor.speed = address.speed ?? 1;
  stage.world.add(actor);
  if (sceneFile) stage.world.add(await decodeScene(sceneFile, settings.scene));

  const link = () => addressOf(shotOf(actor, view, settings));
  const updateAddress = addressWriter(link);
  const transport = new Transport(actor);
  transport.addEventListener("change", updateAddress);
  view.addEventListener("moved", updateAddress);

  backdrop.value = address.background ?? settings.background;
  stage.background = backdrop.value;
  backdrop.oninput = () => {
    stage.background = backdrop.value;
    updateAddress();
  };

  if (address.controls !== false) showControls({ reset: () => view.reset(), link });
  fitToWindow(stage, view);
  if (address.time === undefined && actor.times.length > 1) actor.play();
  for (;;) {
    transport.refresh();
    await stage.show(actor);
  }
}
