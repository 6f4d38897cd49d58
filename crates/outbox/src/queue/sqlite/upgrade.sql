-- The part of upgrade.rs that needs no counting.

INSERT INTO queues
SELECT id, revision, json_object('dropped', dropped, 'open_batch', open_batch, 'health', health), definition
FROM old_queues;

INSERT INTO occupants SELECT queue, subject, due, NULL FROM old_occupants;

-- The journal held published events that had not been matched with the endpoints' filters yet.
WITH published AS (
    SELECT row_number() OVER (ORDER BY position, key) AS position,
           value ->> 'sequence' AS sequence, value ->> 'once' AS once,
           value ->> 'channel' AS channel, value ->> 'name' AS name, value ->> 'data' AS data
    FROM old_journal, json_each(old_journal.events)
),
patterns AS (
    SELECT old_queues.id AS queue, fields.key AS field, entries.value AS pattern,
           iif(entries.value LIKE '%*', rtrim(entries.value, '*'), NULL) AS prefix
    FROM old_queues, json_each(definition) AS fields, json_each(definition, '$.' || fields.key) AS entries
    WHERE fields.key IN ('events', 'channels')
)
INSERT INTO journal
SELECT position, json_array(json_object(
    'event', '' || json_object('sequence', sequence, 'name', name, 'channel', channel, 'data', data),
    'sequence', sequence,
    'source', 'published',
    'identity', iif(once, json_object('key', '' || sequence, 'spacing', 1), NULL),
    'routes', json((
        SELECT json_group_array(json_object(
            'queue', id, 'id', printf('msg_%014x', sequence) || lower(hex(randomblob(8))), 'handling', 'alone'))
        FROM old_queues
        WHERE definition ->> 'disabled' IS NULL
          AND id IN (SELECT queue FROM patterns
                     WHERE field = 'events' AND (pattern = name OR substr(name, 1, length(prefix)) = prefix))
          AND (json_array_length(definition, '$.channels') = 0
               OR id IN (SELECT queue FROM patterns
                         WHERE field = 'channels' AND (pattern = channel OR substr(channel, 1, length(prefix)) = prefix)))
    ))
))
FROM published;
