from graphlib import TopologicalSorter

import grimp


def test_no_module_is_in_an_import_cycle():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("sagemaker_tfs", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100
