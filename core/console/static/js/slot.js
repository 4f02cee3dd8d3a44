// A Slot is one place in a definition. Forms write only through slots, and only when the user
// changes a field, so whatever was not touched stays exactly as it came.

export class Slot {
  constructor(path, get, set) {
    Object.assign(this, { path, get, set });
  }

  static root(definition) {
    return new Slot('', () => definition, () => {});
  }

  // Setting a member to undefined removes it, and with the last one its mapping.
  member(name) {
    return new Slot(this.#beneath(name), () => (this.get() instanceof Map ? this.get().get(name) : undefined), value => {
      const map = this.get() instanceof Map ? this.get() : new Map();
      if (value === undefined) map.delete(name);
      else map.set(name, value);
      this.set(map.size ? map : undefined);
    });
  }

  item(index) {
    return new Slot(this.#beneath(index), () => this.get()[index], value => (this.get()[index] = value));
  }

  // orElse gives the same place, which is left holding a blank where it would be removed.
  orElse(blank) {
    return new Slot(this.path, this.get, value => this.set(value ?? blank()));
  }

  #beneath(name) {
    return this.path ? `${this.path}.${name}` : String(name);
  }
}
