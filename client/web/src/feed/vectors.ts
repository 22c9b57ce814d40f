/** An article's vector, in the compact form that devices download and hold. */

/** The vector's content is its codes times its step. The appeal is a bias on its score. */
export interface ArticleVector {
  codes: Int8Array;
  step: number;
  appeal: number;
  categoryNumber: number;
}

/** Returns the dot product of two articles' contents. */
export function similarity(left: ArticleVector, right: ArticleVector): number {
  let sum = 0;
  for (let place = 0; place < left.codes.length; place++) {
    sum += left.codes[place] * right.codes[place];
  }
  return sum * left.step * right.step;
}

/** Returns the square of a vector's L2 norm. For an upload's integers, it is exact. */
export function squaredNorm(values: ArrayLike<number>): number {
  let sum = 0;
  for (let place = 0; place < values.length; place++) sum += values[place] ** 2;
  return sum;
}
