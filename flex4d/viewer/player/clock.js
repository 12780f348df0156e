// The time of a clip that plays by itself, as a video element does.

const now = () => performance.now() / 1000;

export class Clock {
  #position; // seconds from the start, when it was last set
  #setAt;
  #isRunning = false;
  #speed = 1;
  #loop = true;

  /** `start` and `end` are the times of the first and last frames. */
  constructor(start, end, fps) {
    this.start = start;
    this.end = end;
    this.period = end - start + 1 / fps; // the last frame lasts as long as the others
    this.time = start;
  }

  get time() {
    return Math.min(this.start + this.#elapsed(), this.end);
  }

  set time(time) {
    if (!Number.isFinite(time)) throw new RangeError(`The time must be a number of seconds, not ${time}.`);
    this.#moveTo(Math.max(Math.min(time, this.end) - this.start, 0));
  }

  get speed() {
    return this.#speed;
  }

  set speed(speed) {
    if (!(Number.isFinite(speed) && speed >= 0)) throw new RangeError(`The speed must be 0 or more, not ${speed}.`);
    this.#moveTo(this.#elapsed());
    this.#speed = speed;
  }

  get loop() {
    return this.#loop;
  }

  set loop(loop) {
    this.#moveTo(this.#elapsed());
    this.#loop = loop;
  }

  get playing() {
    return this.#isRunning && this.#elapsed() < this.period;
  }

  play() {
    this.#moveTo(this.#elapsed() % this.period);
    this.#isRunning = true;
  }

  pause() {
    this.#moveTo(this.#elapsed());
    this.#isRunning = false;
  }

  #elapsed() {
    if (!this.#isRunning) return this.#position;
    const position = this.#position + (now() - this.#setAt) * this.#speed;
    return this.#loop ? position % this.period : Math.min(position, this.period);
  }

  #moveTo(position) {
    this.#isRunning = this.playing; // a clip that has run to its end stays stopped
    this.#position = position;
    this.#setAt = now();
  }
}
