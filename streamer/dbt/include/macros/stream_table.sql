{% materialization stream_table, adapter='streamer' %}
  {%- set target_relation = this.incorporate(type='table') -%}
  {%- set existing = load_cached_relation(this) -%}
  {{ run_hooks(pre_hooks) }}
  {% if existing is not none and not adapter.is_stream_table(this) %}
    {% if not (existing.is_view or should_full_refresh()) %}
      {{ exceptions.raise_compiler_error(this ~ ' is a table with rows of its own. To replace it, use --full-refresh.') }}
    {% endif %}
    {% do adapter.check_stream_table(sql, model.config) %}
    {% do adapter.drop_relation(existing) %}
  {% endif %}
  {% do write(sql) %}
  {%- set selected = [] -%}
  {% for node in graph.nodes.values() if node.unique_id in selected_resources and node.resource_type == 'model' %}
    {% do selected.append(node.schema ~ '.' ~ node.alias) %}
  {% endfor %}
  {%- set outcome = adapter.define_stream_table(this, sql, model.config, should_full_refresh(), selected) -%}
  {% do store_raw_result(name='main', message=outcome, code=outcome, rows_affected=none) %}
  {{ run_hooks(post_hooks) }}
  {{ return({'relations': [target_relation]}) }}
{% endmaterialization %}
