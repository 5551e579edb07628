"""The input contract: how users' tables are read and checked."""
