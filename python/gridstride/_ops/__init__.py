"""The operators: for each, a `Primitive` and a public function. No module here imports a framework.

A primitive takes its arguments from the C++ operator of the same name, which also checks them.
"""
