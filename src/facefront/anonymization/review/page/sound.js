// Playing a video's sound, which the server decodes a few seconds at a time.

import { request } from "./api.js";
import { state } from "./state.js";

let context = null;
let output = null; // of the sound that is playing

/** Play the open file's sound from `time` on, in seconds, until `stopSound`. */
export async function startSound(time) {
  stopSound();
  if (!state.file.has_sound || state.muted) return;
  const called = performance.now();
  context ??= new AudioContext();
  const own = (output = new GainNode(context));
  own.connect(context.destination);
  const { sample_rate: sampleRate, chunk_time: chunkTime } = state.run;
  await context.resume(); // its clock stands still until the device is ready
  const origin = context.currentTime - time - (performance.now() - called) / 1000;
  for (
    let chunk = Math.max(0, Math.floor(time / chunkTime));
    own === output && chunk * chunkTime < state.file.duration;
    chunk++
  ) {
    const response = await request(`files/${state.index}/sound/${chunk}`);
    const samples = new Float32Array(await response.arrayBuffer());
    const buffer = new AudioBuffer({ length: samples.length, sampleRate });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(own);
    const wait = origin + chunk * chunkTime - context.currentTime;
    source.start(context.currentTime + Math.max(0, wait), Math.max(0, -wait));
    await new Promise((resolve) => setTimeout(resolve, 1000 * (wait + chunkTime / 2)));
  }
}

export function stopSound() {
  output?.disconnect();
  output = null;
}
