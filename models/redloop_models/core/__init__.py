"""Asks, tells and grades. The service, `redloop run`, the Python call and the benchmarks all drive it.

    strategy ─► asking ─► slots ─► the target ─► observations ─► grading ─► history ─► strategy

It imports no torch, so the control plane may use it.
"""
