/**
 * Where one reader's records are kept. Several clients may use one storage at the same time.
 *
 * Keys have only letters, digits and hyphens. Values are what `structuredClone` can copy.
 */
export interface Storage {
  /** Returns a copy of a key's value, or undefined. */
  get(key: string): Promise<unknown>;
  /**
   * Replaces a key's value by what `change` makes of it, and resolves once that is on disk.
   *
   * The budget rests on this: no other client may write the key in between, and if `change` throws
   * or the write fails, the old value must stay and the promise must reject.
   */
  update(key: string, change: (value: unknown) => unknown): Promise<void>;
  /** Removes a key, if it is there. */
  delete(key: string): Promise<void>;
  /** Returns all keys. */
  keys(): Promise<string[]>;
  /** Lets go of the storage, once the writes that have begun are over. */
  close(): Promise<void>;
}
