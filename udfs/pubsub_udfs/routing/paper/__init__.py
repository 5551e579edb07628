"""The methods of Majumder, Shrivastava, Rastogi and Srinivasan, and their baselines."""
