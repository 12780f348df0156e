// The container of actor.f4d: JSON headers, and tables of quantised columns. docs/web-format.md describes it.

/** It stays packed until it is read. */
class Table {
  #columns;

  constructor(count, columns) {
    this.count = count;
    this.#columns = columns;
  }

  /** Writes the table into `rows`, from row `first` on, with `stride` numbers to a row. */
  readInto(rows, stride, first) {
    const { count } = this;
    this.#columns.forEach(({ step, offset, bytes, delta, planes }, column) => {
      for (let i = 0, before = 0; i < count; i++) {
        let value = 0;
        for (let plane = bytes - 1; plane >= 0; plane--) value = value * 256 + planes[plane * count + i];
        value += offset + before;
        if (delta) before = value;
        rows[(first + i) * stride + column] = value * step;
      }
    });
  }

  /** Every number, row by row. */
  read() {
    const rows = new Float64Array(this.count * this.#columns.length);
    this.readInto(rows, this.#columns.length, 0);
    return rows;
  }
}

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

  table() {
    const { count, columns } = this.header();
    return new Table(count, columns.map((column) => ({ ...column, planes: this.#take(column.bytes * count) })));
  }
}
