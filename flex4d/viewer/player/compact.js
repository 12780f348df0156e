// The container of actor.f4d: JSON headers, and tables of quantised columns. flex4d/viewer/compact.py describes it.

export class Reader {
  #buffer;
  #at = 0;

  constructor(inflated) {
    this.#buffer = inflated;
  }

  #take(length) {
    this.#at += length;
    return new Uint8Array(this.#buffer, this.#at - length, length);
  }

  header() {
    const length = new DataView(this.#take(4).slice().buffer).getUint32(0, true);
    return JSON.parse(new TextDecoder().decode(this.#take(length)));
  }

  /** Writes a table into `rows`, from row `first` on, with `stride` floats to a row. Returns its number of rows. */
  tableInto(rows, stride, first) {
    const { count, columns } = this.header();
    columns.forEach(({ step, offset, bytes }, column) => {
      const planes = this.#take(bytes * count);
      for (let i = 0, before = 0; i < count; i++) {
        let value = 0;
        for (let plane = bytes - 1; plane >= 0; plane--) value = value * 256 + planes[plane * count + i];
        value += offset + before;
        if (column < 3) before = value;
        rows[(first + i) * stride + column] = value * step;
      }
    });
    return count;
  }
}
