{# Without warn_seconds, a table is stale by its own schedule. #}
{% test stream_table_healthy(model, warn_seconds=none) %}
  select * from (
    select wanted.name,
      case
        when found.name is null then 'it is not a stream table'
        when found.status <> 'ACTIVE' then coalesce(found.last_error, found.waiting_for, found.status)
        when not found.is_populated then 'it was never filled'
        when {{ 'found.is_stale' if warn_seconds is none else 'found.staleness_seconds > ' ~ (warn_seconds | float) }}
          then 'it is ' || found.staleness_seconds || ' s behind'
      end as problem
    from (select '{{ adapter.stream_table_name(model) if execute else model.identifier }}' as name) wanted
    left join streamer.stream_tables found on found.name = wanted.name
  ) where problem is not null
{% endtest %}
