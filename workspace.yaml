load_from:
  - python_module:
      module_name: clear_hpv_assets.definitions
      location_name: clear_hpv
