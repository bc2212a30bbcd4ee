mod brute_force;
mod corpus;
mod stories;
