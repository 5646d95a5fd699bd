use serde_json::Value;

/// The path of a field that was `written` but is not among those `kept` by the type that read it.
///
/// Kubernetes' types skip what they do not know, so a misspelt field would do nothing in silence.
pub fn first_dropped_field(written: &Value, kept: &Value) -> Option<String> {
    let path = dropped_below(written, kept)?;
    Some(path.trim_start_matches('.').to_owned())
}

fn dropped_below(written: &Value, kept: &Value) -> Option<String> {
    match (written, kept) {
        (Value::Object(written), Value::Object(kept)) => {
            written.iter().find_map(|(name, value)| {
                let below = match kept.get(name) {
                    Some(kept) => dropped_below(value, kept)?,
                    None if says_nothing(value) => return None,
                    None => String::new(),
                };
                Some(format!(".{name}{below}"))
            })
        }
        (Value::Array(written), Value::Array(kept)) => {
            written.iter().zip(kept).enumerate().find_map(|(index, (written, kept))| {
                Some(format!("[{index}]{}", dropped_below(written, kept)?))
            })
        }
        _ => None,
    }
}

fn says_nothing(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|fields| fields.is_empty())
}
