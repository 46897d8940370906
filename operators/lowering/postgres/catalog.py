"""The names of the functions that PostgreSQL has for users to call.

Spark has many of the same names with other meanings, so none may pass for a user's function.
"""

from __future__ import annotations

_FAMILIES = (
    "pg_",
    "json_",
    "jsonb_",
    "has_",
    "lo_",
    "ts_",
    "txid_",
    "to_reg",
    "xml",
    "inet_",
    "brin_",
    "gin_",
    "fmgr_",
)
_NAMES = """
    abbrev abs aclcontains acldefault aclexplode aclinsert aclremove acos acosd acosh age amvalidate any_value area
    array array_agg array_append array_cat array_dims array_fill array_length array_lower array_ndims array_position
    array_positions array_prepend array_remove array_replace array_reverse array_sample array_shuffle array_sort
    array_to_json array_to_string array_to_tsvector array_upper ascii asin asind asinh atan atan2 atan2d atand atanh
    avg bit bit_and bit_count bit_length bit_or bit_xor bool bool_and bool_or bound_box box bpchar broadcast
    btequalimage btrim btvarstrequalimage cardinality casefold cash_words cbrt ceil ceiling center char char_length
    character_length chr cidr circle clock_timestamp col_description concat concat_ws convert convert_from
    convert_to corr cos cosd cosh cot cotd count covar_pop covar_samp crc32 crc32c cume_dist current_database
    current_query current_schema current_schemas current_setting current_user currtid2 currval cursor_to_xml
    cursor_to_xmlschema database_to_xml database_to_xml_and_xmlschema database_to_xmlschema date date_add date_bin
    date_part date_subtract date_trunc datemultirange daterange daterange_canonical daterange_subdiff decode degrees
    dense_rank dexp diagonal diameter div dlog1 dlog10 dround dtrunc encode enum_first enum_last enum_range erf erfc
    every exp extract factorial family first_value float4 float8 floor format format_type gamma gcd gen_random_uuid
    generate_series generate_subscripts get_bit get_byte get_current_ts_config getdatabaseencoding height host
    hostmask icu_unicode_version initcap int2 int4 int4inc int4multirange int4range int4range_canonical
    int4range_subdiff int8 int8dec int8dec_any int8inc int8inc_any int8multirange int8range int8range_canonical
    int8range_subdiff interval is_normalized isclosed isempty isfinite ishorizontal isopen isparallel isperp
    isvertical json jsonb justify_days justify_hours justify_interval lag last_value lastval lcm lead left length
    lgamma like like_escape line ln log log10 loread lower lower_inc lower_inf lowrite lpad lseg ltrim macaddr
    macaddr8 macaddr8_set7bit make_date make_interval make_time make_timestamp make_timestamptz makeaclitem masklen
    max md5 min min_scale mod mode money multirange multirange_intersect_agg_transfn mxid_age name nameconcatoid
    netmask network nextval normalize notlike now npoints nth_value ntile num_nonnulls num_nulls numeric
    numeric_div_trunc numeric_exp numeric_inc numeric_ln numeric_log numeric_sqrt nummultirange numnode numrange
    numrange_subdiff obj_description octet_length oid oidvectortypes overlaps overlay parse_ident path pclose
    percent_rank percentile_cont percentile_disc phraseto_tsquery pi plainto_tsquery point polygon popen position
    postgresql_fdw_validator pow power query_to_xml query_to_xml_and_xmlschema query_to_xmlschema querytree
    quote_ident quote_literal quote_nullable radians radius random random_normal range_agg range_intersect_agg
    range_intersect_agg_transfn range_merge rank regclass regexp_count regexp_instr regexp_like regexp_match
    regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table regexp_substr regr_avgx regr_avgy
    regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy repeat replace reverse right round row
    row_number row_security_active row_to_json rpad rtrim scale schema_to_xml schema_to_xml_and_xmlschema
    schema_to_xmlschema session_user set_bit set_byte set_config set_masklen setseed setval setweight sha224 sha256
    sha384 sha512 shobj_description sign similar_escape similar_to_escape sin sind sinh slope spg_poly_quad_compress
    split_part sqrt statement_timestamp stddev stddev_pop stddev_samp string_agg string_to_array string_to_table
    strip strpos substr substring sum system_user table_to_xml table_to_xml_and_xmlschema table_to_xmlschema tan
    tand tanh text textlen time timeofday timestamp timestamptz timetz timezone to_ascii to_bin to_char to_date
    to_hex to_json to_jsonb to_number to_oct to_timestamp to_tsquery to_tsvector transaction_timestamp translate
    trim_array trim_scale trunc tsmultirange tsquery_phrase tsrange tsrange_subdiff tstzmultirange tstzrange
    tstzrange_subdiff tsvector_to_array unicode_assigned unicode_version unistr unnest upper upper_inc upper_inf
    uuid uuid_extract_timestamp uuid_extract_version uuidv4 uuidv7 var_pop var_samp varbit varchar variance version
    websearch_to_tsquery width width_bucket xid xpath xpath_exists
"""
_BUILT_IN = frozenset(_NAMES.split())


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN or name.startswith(_FAMILIES)
