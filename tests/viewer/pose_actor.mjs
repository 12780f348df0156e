// Usage: node pose_actor.mjs SITE IMPORT_MAP SHOTS
// Poses the site's actor for each [time, eye] of SHOTS, and prints what its layers would draw, as JSON.

import { readFileSync } from "node:fs";
import { registerHooks } from "node:module";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";

const [folder, importMap, shots] = process.argv.slice(2);
const site = pathToFileURL(`${folder}/`);
const imports = Object.entries(JSON.parse(importMap).imports).reverse(); // three/addons/ before three
registerHooks({
  resolve(specifier, context, next) {
    const [name, path] = imports.find(([name]) => specifier.startsWith(name)) ?? [];
    return next(name ? new URL(specifier.replace(name, path), site).href : specifier, context);
  },
});

const { Vector3 } = await import("three");
const { decodeActor } = await import("../../flex4d/viewer/player/actor.js");
const actor = decodeActor(Uint8Array.from(gunzipSync(readFileSync(new URL("actor.f4d", site)))).buffer);
const [freeTime, rigged] = actor.children;
const poses = JSON.parse(shots).map(([time, eye]) => {
  actor.pose(time, new Vector3(...eye));
  const bound = rigged?.uniforms.splats.value.image.data.subarray(0, 16 * rigged.numSplats) ?? [];
  return { unbound: freeTime.numSplats, bound: [...bound] };
});
console.log(JSON.stringify(poses));
