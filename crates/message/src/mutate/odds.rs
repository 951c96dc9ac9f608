//! Gives more turns to the mutations that pay.

use super::dice::Dice;

const OPERATORS: usize = 32;
/// A factor of one.
const EVEN: usize = 16;
/// Luck must not starve a mutation: what it is good for may lie ahead.
const FACTORS: (f64, f64) = (0.5, 3.0);
/// Each is taken to have had this many wins at the usual rate, so that a few real ones move it little.
const PRIOR_WINS: f64 = 3.0;
/// The counts are halved at this many wins, so that the start of a campaign does not rule its end.
const MEMORY: f64 = 512.0;

/// The mutations that made a sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recipe(u32);

impl Recipe {
    fn operators(self) -> impl Iterator<Item = usize> {
        (0..OPERATORS).filter(move |operator| self.0 >> operator & 1 != 0)
    }
}

/// Options with their usual weights. Each table has numbers of its own, from `first`.
pub(super) struct Table<T, const N: usize> {
    pub first: usize,
    pub options: [(T, usize); N],
}

impl<T, const N: usize> Table<T, N> {
    pub const fn end(&self) -> usize {
        self.first + N
    }
}

pub(super) struct Odds {
    pub recipe: Recipe,
    uses: [f64; OPERATORS],
    wins: [f64; OPERATORS],
    factors: [usize; OPERATORS],
}

impl Odds {
    pub fn new() -> Self {
        Self { recipe: Recipe::default(), uses: [0.0; OPERATORS], wins: [0.0; OPERATORS], factors: [EVEN; OPERATORS] }
    }

    pub fn choose<T: Copy, const N: usize>(&mut self, dice: &mut Dice, table: &Table<T, N>) -> T {
        let weights: [_; N] = std::array::from_fn(|at| (at, table.options[at].1 * self.factors[table.first + at]));
        let chosen = dice.weighted(&weights);
        let operator = table.first + chosen;
        self.uses[operator] += f64::from(!self.recipe.0 >> operator & 1);
        self.recipe.0 |= 1 << operator;
        table.options[chosen].0
    }

    pub fn reward(&mut self, recipe: Recipe) {
        recipe.operators().for_each(|operator| self.wins[operator] += 1.0);
        let (wins, uses) = (self.wins.iter().sum::<f64>(), self.uses.iter().sum::<f64>().max(1.0));
        for operator in 0..OPERATORS {
            let luck = (self.wins[operator] + PRIOR_WINS) / (self.uses[operator] * wins / uses + PRIOR_WINS);
            self.factors[operator] = (luck.clamp(FACTORS.0, FACTORS.1) * EVEN as f64) as usize;
        }
        if wins > MEMORY {
            self.wins.iter_mut().chain(&mut self.uses).for_each(|count| *count /= 2.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_pays_is_chosen_more_and_the_other_still_is() {
        let (mut odds, mut dice) = (Odds::new(), Dice::new(1));
        let table = Table { first: 3, options: [(true, 1), (false, 1)] };
        let mut paying = 0;
        for _ in 0..10_000 {
            odds.recipe = Recipe::default();
            if odds.choose(&mut dice, &table) {
                paying += 1;
                if dice.one_in(50) {
                    odds.reward(odds.recipe);
                }
            }
        }
        assert!((6500..9000).contains(&paying), "{paying}");
    }
}
